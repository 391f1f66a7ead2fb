"""The parts that all formats share: the base class, files, pairing, splits and objects."""

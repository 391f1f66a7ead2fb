"""The parts that every annotation format uses: files, pairing, splits and objects."""

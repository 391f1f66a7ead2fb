"""Read a folder of label masks."""

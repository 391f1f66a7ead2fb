"""Files -> pixels and sizes."""

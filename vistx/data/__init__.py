"""Samples, and any folder, list or dataset as a list of them."""

"""This package checks that a label mask goes where its image goes. Start with `check.py`."""

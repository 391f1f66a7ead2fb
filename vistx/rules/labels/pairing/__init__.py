"""This package checks that an image and its labels come from files that belong together."""

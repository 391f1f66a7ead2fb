"""Open a folder of images with its annotation files as a Dataset."""

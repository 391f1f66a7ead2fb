"""The rules that look at one image and the steps that made it."""

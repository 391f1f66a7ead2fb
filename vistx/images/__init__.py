"""This package reads image files: their sizes from the headers, and their pixels.

`files` opens a file and reads its header. `read` decodes pictures, with `depth` for those of more
than 8 bits, and `label_masks` decodes masks without changing their values.
"""

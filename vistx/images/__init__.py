"""Read image files: their sizes from the headers, and their pixels.

`files` opens a file and reads its header. `read` decodes images, and `depth` scales images of more
than 8 bits. `label_masks` decodes masks without changing their values.
"""

"""Store images of different sizes in one tensor with no padding, and index into that tensor.

`vistx.exact` computes on this form. Here are two images, and the table that holds them, with a row
for each pixel and a column for each channel:

    first image    second image         row    0  1  2  3  4  5  6
       1 2            5 6 7             value  1  2  3  4  5  6  7
       3 4

An operation that treats all pixels alike, such as ReLU, is one ordinary call on the table. Any
other operation first gathers rows by an index. Indices are computed with NumPy from the sizes
alone, so no value is ever read back from a GPU.

Each module builds on those above it:

- `numbers`: `PerImage`, a number that differs between the images, such as the height 2|1 above.
- `grids`: `Grid`, which says which row of a table holds which position of which image.
- `packed`: `Packed`, the values together with their shape. Rules take and return this class.
- `tiles`: gathers rows into tiles of one size, for convolutions and pooling.
- `blocks`: gathers rows into a few padded batches, for softmax, attention and the like.
- `filters`: the positions and weights with which torch resizes an image.

These words have one meaning throughout `vistx.ragged`:

- A **side** is the length of a dimension. It is **varying** if it differs between the images, and
  **uniform** otherwise.
- A **piece** is one image's own tensor, as the model would see it if that image ran alone.
- A **table** is a tensor whose first dimension runs through the positions of all images.
- **Maps** are a tensor of shape (N, C, ...), as a convolution takes it.
"""

"""Store images of different sizes in one tensor with no padding, and index into that tensor.

`vistx.exact` computes on this form, to run such images through a model together. Here are two
images of one channel, and the table that holds them, with a row for each pixel:

    first image    second image       row   value
       1 2            5 6 7            0      1
       3 4                             1      2
                                      ...    ...
                                       6      7

An operation that treats all pixels alike, such as ReLU, is one ordinary call on the table. Any
other operation first gathers rows by an index. Indices are computed with NumPy from the sizes
alone, so no value is ever read back from a GPU.

Each module builds on those above it:

- `numbers`: `PerImage`, a number for each image, such as the heights 2 and 1, printed as 2|1.
- `grids`: `Grid`, which says which row of a table holds which position of which image.
- `packed`: `Packed`, the values together with their shape.
- `tiles`: gathers rows into tiles of one size, for convolutions and pooling.
- `blocks`: gathers rows into a few padded batches, for softmax, attention and the like.
- `filters`: the positions and weights with which torch resizes an image.

These words have one meaning throughout `vistx.ragged`:

- A **side** is the length of any dimension, the channels too. It is **varying** if it differs
  between the images, and **uniform** otherwise.
- A **piece** is one image's own tensor, as the model would see it if that image ran alone.
- A **table** is a tensor whose first dimension runs through the positions of all images.
- **Maps** are feature maps, as a convolution takes them: one tensor of shape (N, C, ...).
"""

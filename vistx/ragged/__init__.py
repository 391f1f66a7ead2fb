"""Run a model on a batch of images of different sizes, as if each image were alone.

This package implements `vistx.exact`. In this call, the model runs once for both images, and
computes on no padding:

    >>> import torch, vistx
    >>> model = torch.nn.Conv2d(3, 8, kernel_size=3).eval()
    >>> outputs = vistx.exact(model)([torch.rand(3, 5, 7), torch.rand(3, 6, 4)])
    >>> [tuple(output.shape) for output in outputs]
    [(8, 3, 5), (8, 4, 2)]

The one exception to "alone" is training, where BatchNorm takes its statistics from all the images.

The call takes these steps:

1. The wrapper (in `module`) starts an `ExactCall` (in `call`). It checks the images (`inputs`), and
   marks each argument that may have an entry for each image, as `labels` has (`arguments`).
2. If there are such arguments, or the model is in training, `probing` runs **trials**: it tries the
   model on noise, and undoes the side effects. That shows which arguments to split between the
   images. It also shows a **join**, an operation such as `x - x.mean(0)` that mixes the images. In
   training, a join is an error unless all images have one size. These go through the plain model
   as a **stack**, an ordinary (N, C, H, W) batch, and skip steps 3 to 6.
3. `forward` cuts a long list into groups (`grouping`). It packs each group into one table with a
   row for each pixel, here 35 + 24 rows, and calls the model with a tensor that represents that
   table.
4. `dispatch` intercepts each torch operation on that tensor, here `conv2d`, and finds its rule.
5. The rule (in `rules`) computes the result for all images together. To do so it gathers rows of
   the table by the indices that `packing` makes. The result is a table again, of 15 + 8 rows.
6. `outputs` splits what the model returns into one output for each image.

If the model does something that cannot be batched, such as a branch on the image's size, `dispatch`
stops it (`interruptions`). `forward` then undoes the half-finished pass (`isolation`), and runs the
model on each image alone, which is a **fallback**. `trees` serves all of these: it visits nested
arguments and outputs.
"""

"""Run a model on a batch of images of different sizes, as if each image were alone.

This package implements `vistx.exact`. In this call, the model runs once for both images, and
computes on no padding:

    >>> import torch, vistx
    >>> model = torch.nn.Conv2d(3, 8, kernel_size=3).eval()
    >>> outputs = vistx.exact(model)([torch.rand(3, 5, 7), torch.rand(3, 6, 4)])
    >>> [tuple(output.shape) for output in outputs]
    [(8, 3, 5), (8, 4, 2)]

The call takes these steps:

1. The wrapper (in `module`) starts an `ExactCall` (in `call`). It checks the images (`inputs`), and
   marks each further argument that may have an entry for each image (`arguments`).
2. If there are such arguments, or the model is in training, `probing` tries the model on noise.
   That shows which arguments to split, and whether the model joins the images of a batch. In
   training, images of one size then go through the plain model as a stack, and skip steps 3 to 6.
3. `forward` cuts a long list into groups (`grouping`). It packs each group into one table with a
   row for each pixel, here 35 + 24 rows, and calls the model with a tensor that represents that
   table.
4. `dispatch` intercepts each torch operation on that tensor, here `conv2d`, and finds its rule.
5. The rule (in `rules`) computes the result for all images together. To do so it gathers rows of
   the table by the indices that `packing` makes. The result is a table again, of 15 + 8 rows.
6. `outputs` splits what the model returns into one output for each image.

If the model does something that cannot be batched, such as a branch on the image's size, `dispatch`
stops it (`interruptions`). `forward` then undoes the half-finished pass (`isolation`), and runs the
model on each image alone. `trees` serves all of these: it visits nested arguments and outputs.

Besides the words that `vistx.ragged.packing` defines, these have one meaning here:

- A **stack** is an ordinary (N, C, H, W) batch of images of one size, and a **row** is one of them.
- A **join** is an operation that makes an image's result depend on the other images of its batch.
- A **trial** is a run of the model on noise, with its side effects undone.
- A **fallback** is an operation, or the whole model, that ran image by image.
"""

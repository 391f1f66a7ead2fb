"""Intercept each torch operation of a model under `vistx.exact`, and run it on the batch.

`exact` gives each image the result that it would get alone, with no padding. The model is called
once, with a `Ragged` (tensor.py): a tensor that looks like a batch of one image, and represents all
the images. For heights of 4 and 6, `x.shape[2]` is a number with both values. A `BatchRun` (run.py)
sees every operation, and uses the first of these ways that works:

1. The operation's rule, from `vistx.ragged.rules`, which computes on a `Packed`, one table of all
   images' pixels.
2. Its composite, which rewrites it in simpler operations.
3. `torch.vmap`, if all images have one shape at that point.
4. A loop over the images, which is reported as a fallback.

The first three are in by_rule.py, and the last is in by_image.py.

A way that does not cover a call raises `NotBatched`, and the next way is tried. Something that none
of the four can do raises `CannotFollow`, and the whole model then runs on each image. For example,
`if x.shape[2] > 5` asks a number for one bool, where the images disagree.

The other modules serve the run:

- `operations` lists the operations that write in place, are random or raise `CannotFollow`.
- `creation` makes new tensors for each image, as in `torch.rand(x.shape)`.
- `class_losses` scales cross-entropy, so that the mean of the images' losses is the batch's loss.
- `batch_axis` detects whether a first dimension of length 1 is the batch dimension.
- `callers` finds the layer and the line that call an operation.
"""

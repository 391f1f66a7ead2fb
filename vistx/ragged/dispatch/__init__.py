"""Intercept each torch operation of a model under `vistx.exact`, and run it on the batch.

The model is called once, with a `Ragged` (in `tensor`): a tensor that looks like a batch of one
image, and represents all the images, whose sizes may differ. A `BatchRun` (in `run`) is active
meanwhile. It sees every operation, and uses the first of these ways that works:

1. The operation's rule, from `vistx.ragged.rules`, which computes on a `Packed`, one table of all
   images' pixels with no padding (`by_rule`).
2. Its composite, which rewrites it in simpler operations (`by_rule`).
3. `torch.vmap`, if all images have one shape at that point (`by_rule`).
4. A loop over the images, which is reported as a fallback (`by_image`).

A way that does not cover a call raises `NotBatched`, and the next way is tried. Something that none
of the four can do, such as a branch on a size, raises `CannotFollow`, and the whole model then runs
on each image.

The other modules serve the run:

- `operations` lists the operations that write in place, are random or cannot be batched.
- `creation` makes new tensors for each image, as in `torch.rand(x.shape)`.
- `class_losses` scales cross-entropy, so that the mean of the images' losses is the batch's loss.
- `batch_axis` detects whether a first dimension of length 1 is the batch dimension.
- `callers` finds the layer and the line that call an operation.
"""

"""Learn how a model treats a batch, by running it on noise.

`vistx.exact` shows the model what looks like a batch of one image, so a real call cannot reveal
what the model does with several. A *trial* is a run of the model on noise images, with its side
effects undone. A *stack* is an ordinary (N, C, H, W) batch, and a *row* is one image of a stack.

`trials` runs the trials, with the torch modes of `trial_modes`. Three
modules use trials to answer a question, and the answers are cached for each model:

- `sharing`: does an argument have an entry for each image, or is it as long as the batch by chance?
- `stacked`: which dimension of each output is the batch?
- `joins`: does an image's result depend on the other images? It compares a stack with its rows
  alone (`row_comparison`), and so has to find a row's values in the stack's tensors (`row_search`).

`rounding` says how close two results must be to count as equal.
"""

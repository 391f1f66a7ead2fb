"""Learn how a model treats a batch, by trying it on noise.

`trials` runs the model on noise and leaves no trace, with the torch modes of `trial_modes`. Three
modules ask questions by such trials, and the answers are cached for each model:

- `sharing`: does an argument have an entry for each image, or is it as long as the batch by chance?
- `stacked`: which dimension of each output is the batch?
- `joins`: does an image's result depend on the other images? It compares a stack with its rows
  alone (`row_comparison`), and so has to find a row's values in the stack's tensors (`row_search`).

`rounding` says how close two results must be to count as equal.
"""

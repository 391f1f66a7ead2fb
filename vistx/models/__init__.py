"""Find out what a model does with images of different sizes, and run it for vistx's app.

- `lookup` gets a model by its name or import path, and `checkpoints` reads its weights. `fcn` and
  `unet` are the two built-in models.
- `shapes` finds a model's output shapes without pixels, and `needs` the sizes that it takes.
- `leaks` finds how padding changes a model's output, and in which layer. `cropping` takes an
  image's own part out of a padded output.
- `runner` runs a copy of a model on a device, within limits of memory and time. `comparison` uses
  it to compare padding and `exact` with each image alone.
- `outputs` finds the first tensor of an output, `detectors` counts a detector's classes, and
  `random_guard` seeds a model's runs.

Nothing here changes the user's model or random state.
"""

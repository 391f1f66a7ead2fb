"""Find the images of an item that are an input and its target, and check that they still align.

In super-resolution, denoising or depth estimation, two images must show the same places after
augmentation. In contrastive learning, two views are meant to differ. `comparison` tells these cases
apart with three modules:

- `scenes` finds the stage at which both images last showed the same scene.
- `binding` decides whether the two are a pair.
- `gaps` measures how far they have moved apart since that stage, and finds the step to blame.
"""

"""This package checks that labels go where their image goes.

The idea is the same for each kind of label:

1. Find a *reference*: the labels before the image was moved.
2. Push the reference along the image's route, which gives the *expected* labels.
3. Compare those with the *actual* labels, which the item returns.
4. If they differ, leave out one step at a time. The step without which they agree is to blame.

Say that an image of 100 x 100 pixels has the box (10, 20, 30, 40), and is flipped and then resized
to 50 x 50. The box is expected at (35, 10, 45, 20), but the item returns (5, 10, 15, 20). That is
just where the resize alone would put it, so the flip is to blame.

The hard part is the reference. A label mask has its own trace, which begins with the mask as it was
read (`label_masks/`). Boxes and keypoints are seen only if a step is given them. Otherwise the
reference comes from the numbers in the annotation (`annotation.py`), or from a run of the same item
under another seed (`references.py`). Without any reference, the outcome is `UNKNOWN`.

`labels.py` collects the outcomes for one image, and `label_misaligned.py` words the violations.
"""

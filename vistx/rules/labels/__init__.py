"""This package holds the rules that check label masks, boxes, keypoints and annotation files.

The trace of an image records where each step put its pixels. Labels must go to the same place, and
must keep their meaning on the way. Suppose that a dataset flips an image that is 100 pixels wide,
and forgets its box (10, 20, 30, 40):

1. `routes.py` reads from the trace that x became 100 - x.
2. `snapshots.py` collects the boxes at each stage. The box is (10, 20, 30, 40) to the end.
3. `alignment/` expects (70, 20, 90, 40). The box would be right without the flip, so the rule
label-misaligned blames the flip.

Start with `LabelledImage` in `labelled.py`, which gives the rules all of this evidence. `listed.py`
lists the rules. Those in `boxes/` check the numbers of boxes, those in `masks/` the values and
sizes of label masks, and the one in `pairing/` the files that an item reads.

These terms are used throughout:

- A *position* is the index of a stage in `Trace.stages`. Position 0 is the image as it was read.
- The *result* is the image that the item returns.
- A *move* is a step that changes where pixels are, such as a flip, a crop or a resize.
- A *route* is the sequence of steps that bring one input image into the result.
- A *mix* is a result that is made of several images, as in a mosaic or MixUp. Each is a *tile*.
- A *snapshot* holds an image's boxes and keypoints at one stage.
- Labels are *followed* if vistx could tell whether they are in the right place.
- Coordinates are moved *by hand* if the user's code computes them, and no step is given them.
- A *case* (`Violation.case`) tells apart the different mistakes that one rule reports.

A size is (height, width). A point is (x, y) and a box is (x1, y1, x2, y2), both in pixels.
"""

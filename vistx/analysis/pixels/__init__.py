"""Find where a step has put its pixels, and what it has done to their values.

The answer is a source map, which gives each pixel of the result the place in the input that it
shows. The padding and the zoom follow from that map.

Say that a step turns the row [10, 20, 30] into [0, 30, 20, 10]. There are three ways to learn that
it has mirrored the row, and padded it by one pixel on the left:

- `known` replays a library's step on an image of coordinates, with black as the fill. The row
  [1, 2, 3] comes out as [0, 3, 2, 1], which is the map.
- `probing` replays a custom step, whose fill cannot be changed. Black and white both come out with
  0 in the first pixel, so that pixel is padding. Ramps and waves then locate the other pixels.
- `matching` is for code that cannot be replayed. It tries flips, turns, crops and pads, and finds
  [30, 20, 10] in the result. `composites` does the same for a result of several images.

If all of these fail, `likeness` looks for a common transformation that makes the input look like
the result.

Throughout the package, values are (C, H, W) arrays and sizes are (height, width). A point or a
place is (x, y), and the centre of the top left pixel is (0.5, 0.5). A 3×3 `matrix` leads from the
input to the result, and an `inverse` from the result to the input.
"""

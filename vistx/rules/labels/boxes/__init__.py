"""This package holds the rules of bounding boxes, and the evidence that they share.

The rules are in `box_format.py`, `box_invalid.py`, `box_outside.py` and `labels_lost.py`. They read
a `BoxHistory` (`history.py`), the bad boxes in it (`faults.py`), and whether those boxes ever
belonged to their image (`foreign.py`). That last question decides the advice: clipping fixes a box
that a crop has cut, but only hides a box that is in the wrong format.
"""

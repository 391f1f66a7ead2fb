"""This package holds the rules of label masks, and the evidence that they share.

The rules are in `label_size.py` and the modules named `mask_*.py`. They read a `MaskHistory`
(`history.py`), which holds a `MaskState` (`state.py`) for the mask after each of its steps. A
mistake usually shows between two states: a mask with the values {0, 1, 5} before a resize and {0,
1, 2, 3, 4, 5} after it was interpolated.
"""

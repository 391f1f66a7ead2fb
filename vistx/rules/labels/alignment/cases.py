"""This module names the cases of label-misaligned, so that other rules can supersede them."""

from enum import Enum, auto


class Misaligned(Enum):
    """The mistakes that label-misaligned tells apart."""

    LABEL_MASK = auto()  # a label mask is not where its image has gone
    BOXES = auto()  # the boxes are not where their image has gone
    KEYPOINTS = auto()  # the keypoints are not where their image has gone
    OFF_THE_EDGES = auto()  # no step is to blame, but the mask's mirror image fits better
    SIDEWAYS = auto()  # the labels were drawn on the photo the other way up
    TARGET_IMAGE = auto()  # an input and its target image show different places
    TARGET_IMAGE_EXCUSED = auto()  # the two differ in a way that is often deliberate


OUT_OF_PLACE = (
    Misaligned.LABEL_MASK,
    Misaligned.BOXES,
    Misaligned.KEYPOINTS,
    Misaligned.OFF_THE_EDGES,
)
"""The cases that may follow from another mistake. A sideways photo is always a cause itself."""

OF_TARGET_IMAGES = (Misaligned.TARGET_IMAGE, Misaligned.TARGET_IMAGE_EXCUSED)

"""The cases of label-misaligned, by which other rules say what they supersede."""

from enum import Enum, auto


class Misaligned(Enum):
    LABEL_MASK = auto()
    BOXES = auto()
    KEYPOINTS = auto()
    OFF_THE_EDGES = auto()  # no step is to blame, but the mask's mirror image fits better
    SIDEWAYS = auto()  # the labels were drawn on the photo the other way up
    TARGET_IMAGE = auto()
    TARGET_IMAGE_EXCUSED = auto()  # it is apart in a way that is often meant


OUT_OF_PLACE = (
    Misaligned.LABEL_MASK,
    Misaligned.BOXES,
    Misaligned.KEYPOINTS,
    Misaligned.OFF_THE_EDGES,
)
"""The cases that may follow from another mistake. A sideways photo is always a cause itself."""

OF_TARGET_IMAGES = (Misaligned.TARGET_IMAGE, Misaligned.TARGET_IMAGE_EXCUSED)

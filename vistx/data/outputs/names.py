"""Patterns for what the key of a value, or the name of its file, says about the value.

vistx guesses from them what each entry is in the dict that a user's dataset returns, an *item*.
The patterns overlap, and each caller asks its own question of them. Most are meant for `.search`,
so that "mask" also matches the key "gt_masks".
"""

import os
import re

# Images and label masks

IMAGE_KEYS = ("pixel_values", "image", "img")
"""The keys of an item's main image, in order of preference."""

LABEL_KEYS = re.compile("mask|label|target|seg|^gt|depth", re.IGNORECASE)
"""Keys of labels. Such a value is the main image only if the item has no better candidate."""

UNNAMED = re.compile(r"target( \d+)?")
"""The names that vistx gives to the elements of a tuple, which have no keys: "target 2"."""

IMAGES = re.compile(
    r"^[ab]$|^[lh][rq]$|image|img|view|frame|photo|rgb|left|right|anchor|positive|negative|sketch",
    re.IGNORECASE,
)
"""Keys of images, among them pix2pix's "A" and "B", and restoration's "lq" and "hr"."""

MASKS = re.compile("mask|seg", re.IGNORECASE)
"""Keys of label masks."""

MAYBE_MASKS = re.compile("mask|seg|label|gt", re.IGNORECASE)
"""Keys that may hold a label mask, though "label" may also be a class and "gt" an image."""

MEASUREMENTS = re.compile(
    r"depth|disp(?!l)|flow|heat|density|normals?(?![a-z])|matte|alpha", re.IGNORECASE
)
"""Keys of images whose values are not brightness. "display" and "normalized" do not match."""

AUXILIARY_MAPS = re.compile(
    "weight|pad|pixel_mask|attention|attn|valid|^n?occ$|occlusion", re.IGNORECASE
)
"""Keys of maps that say which pixels count, and show nothing of the scene."""

NOT_CLASS_IDS = re.compile(f"{MEASUREMENTS.pattern}|{AUXILIARY_MAPS.pattern}", re.IGNORECASE)
"""Keys of maps that hold no classes, even if the key also has "mask" in it."""

NOT_PICTURES = re.compile("kernel|feat|embed|latent|logit|token|audio", re.IGNORECASE)
"""Keys of arrays that are not pictures, though they may have the axes of one."""

AS_READ = re.compile("^(image|img)$|^ori|orig|^raw", re.IGNORECASE)
"""Keys under which an item may keep its image as it was read, beside the model's input."""

# Boxes, keypoints and classes

BOXES = re.compile("box", re.IGNORECASE)
"""Keys of boxes, or of something about boxes. See `is_boxes_key`."""

ANNOTATIONS = re.compile("label|target|annot|^gt|object|^det|^y$", re.IGNORECASE)
"""Keys of any annotation. A 2-D array under one is boxes if its numbers look like boxes."""

NOT_BOXES = re.compile(
    "feat|embed|logit|prob|hot|matri|affine|intrinsic|extrinsic|calib|cam|pose|token|meta",
    re.IGNORECASE,
)
"""Keys of arrays that are not boxes, though they may have four to six columns.

Examples are "one_hot", "matrix" and "cam_pose". A key with "box" in it overrules this.
"""

POINTS = re.compile("key_?point|landmark|joint|kpt|kps", re.IGNORECASE)
"""Keys of keypoints, or of something about keypoints. See `is_keypoints_key`."""

# Keys such as "joints_vis" describe keypoints, and are not their coordinates.
_ABOUT_POINTS = re.compile("heat|vis|weight|score|map", re.IGNORECASE)

CLASSES = re.compile("label|class|categor|cls", re.IGNORECASE)
"""Keys of class ids or class names."""

MAYBE_COORDINATES = re.compile(
    rf"{BOXES.pattern}|{POINTS.pattern}|point|poly|segmentation|coord|corner|cent(er|re)"
    r"|^c?x(\d|_?min)?$",
    re.IGNORECASE,
)
"""Keys of anything that may be coordinates, such as "polygon" or "x_min". It is a loose test."""

NOT_COORDINATES = re.compile(
    "attr|class|categor|area|crowd|score|weight|vis|embed|feat|token|^num|count|meta"
    "|(^|_)(id|idx|index|size|shape|scale|factor)s?$",
    re.IGNORECASE,
)
"""Keys of other facts about an image or its objects."""

# Files

# These words in a file's name say what kind of file it is, and not which image it belongs to.
# "labelids", "gtfine" and "leftimg8bit" are from Cityscapes.
_FILE_KIND_WORDS = (
    "masks?|labels?|labelids|seg|segmentation|gt|gtfine|ann|annotation|img|images?|leftimg8bit"
)
_KIND_WORD_OR_PUNCTUATION = re.compile(rf"(?<![a-z])({_FILE_KIND_WORDS})(?![a-z])|[^\w]|_")


def file_key(file: str) -> str:
    """Return the part of a file's name that an image shares with its label files.

    That is "cat7" for both "images/Cat_7.jpg" and "masks/cat_7_mask.png".
    """
    stem, _ = os.path.splitext(os.path.basename(file))
    return _KIND_WORD_OR_PUNCTUATION.sub("", stem.lower())


def is_boxes_key(name: str) -> bool:
    """Return whether a key says that its value is boxes. "bboxes" does; "box_labels" does not."""
    return bool(BOXES.search(name)) and not CLASSES.search(name)


def is_keypoints_key(name: str) -> bool:
    """Return whether a key says that its value is keypoints. "joints_vis" does not."""
    return bool(POINTS.search(name)) and not _ABOUT_POINTS.search(name)

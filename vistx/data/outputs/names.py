"""What the key of a value, or the name of its file, says about it."""

import os
import re

IMAGE_KEYS = ("pixel_values", "image", "img")
"""The keys that hold an item's main image, the surest first."""
LABEL_KEYS = re.compile("mask|label|target|seg|^gt|depth", re.IGNORECASE)
"""Keys that hold the main image only if no other does."""
UNNAMED = re.compile(r"target( \d+)?")
"""The names that vistx gives to the members of a tuple."""

IMAGES = re.compile(
    r"^[ab]$|^[lh][rq]$|image|img|view|frame|photo|rgb|left|right|anchor|positive|negative|sketch",
    re.IGNORECASE,
)
MASKS = re.compile("mask|seg", re.IGNORECASE)
MAYBE_MASKS = re.compile("mask|seg|label|gt", re.IGNORECASE)
MEASUREMENTS = re.compile(
    r"depth|disp(?!l)|flow|heat|density|normals?(?![a-z])|matte|alpha", re.IGNORECASE
)
AUXILIARY_MAPS = re.compile(
    "weight|pad|pixel_mask|attention|attn|valid|^n?occ$|occlusion", re.IGNORECASE
)
"""Maps that say which pixels count, and show nothing of the scene."""
NOT_PICTURES = re.compile("kernel|feat|embed|latent|logit|token|audio", re.IGNORECASE)
"""Arrays that may have the axes of a picture, and are none."""
AS_READ = re.compile("^(image|img)$|^ori|orig|^raw", re.IGNORECASE)
"""Keys under which an item may keep its image as it was read, beside the model's input."""
NOT_MASKS = re.compile(f"{MEASUREMENTS.pattern}|{AUXILIARY_MAPS.pattern}", re.IGNORECASE)

BOXES = re.compile("box", re.IGNORECASE)
ANNOTATIONS = re.compile("label|target|annot|^gt|object|^det|^y$", re.IGNORECASE)
NOT_BOXES = re.compile(
    "feat|embed|logit|prob|hot|matri|affine|intrinsic|extrinsic|calib|cam|pose|token|meta",
    re.IGNORECASE,
)
POINTS = re.compile("key_?point|landmark|joint|kpt|kps", re.IGNORECASE)
ABOUT_POINTS = re.compile("heat|vis|weight|score|map", re.IGNORECASE)
CLASSES = re.compile("label|class|categor|cls", re.IGNORECASE)
MAYBE_COORDINATES = re.compile(
    rf"{BOXES.pattern}|{POINTS.pattern}|point|poly|segmentation|coord|corner|cent(er|re)"
    r"|^c?x(\d|_?min)?$",
    re.IGNORECASE,
)
"""Keys of anything that may be places in an image, even if it is not sure enough to be drawn."""
NOT_COORDINATES = re.compile(
    "attr|class|categor|area|crowd|score|weight|vis|embed|feat|token|^num|count|meta"
    "|(^|_)(id|idx|index|size|shape|scale|factor)s?$",
    re.IGNORECASE,
)
"""Keys of other facts about an image or its objects."""

_FILE_AFFIXES = (
    "masks?|labels?|labelids|seg|segmentation|gt|gtfine|ann|annotation|img|images?|leftimg8bit"
)
_NOT_OF_A_FILE_KEY = re.compile(rf"(?<![a-z])({_FILE_AFFIXES})(?![a-z])|[^\w]|_")


def file_key(file: str) -> str:
    """Return what the names of an image and of its label files have in common."""
    stem = os.path.splitext(os.path.basename(file))[0]
    return _NOT_OF_A_FILE_KEY.sub("", stem.lower())


def names_boxes(name: str) -> bool:
    return bool(BOXES.search(name)) and not CLASSES.search(name)


def names_keypoints(name: str) -> bool:
    return bool(POINTS.search(name)) and not ABOUT_POINTS.search(name)

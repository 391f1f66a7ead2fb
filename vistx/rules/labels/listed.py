"""This module lists the rules of labels, in the order in which their findings are shown."""

from vistx.rules.labels.alignment.keypoints_not_swapped import KeypointsNotSwapped
from vistx.rules.labels.alignment.label_misaligned import LabelMisaligned
from vistx.rules.labels.annotation_file import AnnotationFile
from vistx.rules.labels.boxes.box_format import BoxFormat
from vistx.rules.labels.boxes.box_invalid import BoxInvalid
from vistx.rules.labels.boxes.box_outside import BoxOutside
from vistx.rules.labels.boxes.labels_lost import LabelsLost
from vistx.rules.labels.class_range import ClassRange
from vistx.rules.labels.masks.label_size import LabelSize
from vistx.rules.labels.masks.mask_fill import MaskFill
from vistx.rules.labels.masks.mask_interpolated import MaskInterpolated
from vistx.rules.labels.masks.mask_rescaled import MaskRescaled
from vistx.rules.labels.masks.mask_values import MaskValues
from vistx.rules.labels.pairing.pair_mismatch import PairMismatch
from vistx.rules.rule import Rule

LABEL_RULES: tuple[type[Rule], ...] = (
    LabelMisaligned,
    LabelSize,
    PairMismatch,
    MaskInterpolated,
    MaskRescaled,
    ClassRange,
    BoxInvalid,
    BoxFormat,
    MaskValues,
    MaskFill,
    BoxOutside,
    KeypointsNotSwapped,
    AnnotationFile,
    LabelsLost,
)

"""How many classes a detector has, which the shape of its output does not show."""

from typing import NamedTuple

from torch import nn

# In torchvision: a head of the two-stage detectors, of RetinaNet and FCOS, and of SSD.
_HEADS = (
    ("box_predictor.cls_score", "out_features"),
    ("classification_head", "num_classes"),
    ("classification_head", "num_columns"),
)
_HUGGING_FACE_TASKS = (
    "ForObjectDetection",
    "ForSegmentation",
    "ForInstanceSegmentation",
    "ForUniversalSegmentation",
)


class DetectedClasses(NamedTuple):
    number: int
    has_background: bool  # as class 0


def detected_classes(model: nn.Module) -> DetectedClasses | None:
    """Return None unless the model is or holds a detector of torchvision or Hugging Face."""
    for name, layer in model.named_modules():
        if _is_hugging_face_detector(layer):
            return DetectedClasses(layer.config.num_labels, has_background=False)
        for ending, attribute in _HEADS:
            is_torchvisions = type(layer).__module__.startswith(("torchvision.", "torch."))
            if is_torchvisions and name.endswith(ending) and hasattr(layer, attribute):
                return DetectedClasses(getattr(layer, attribute), has_background=True)
    return None


def _is_hugging_face_detector(layer: nn.Module) -> bool:
    config = getattr(layer, "config", None)
    takes_prompts = hasattr(config, "text_config")  # then its classes are the words it is given
    if takes_prompts or not hasattr(config, "num_labels"):
        return False
    return any(kind.__name__.endswith(_HUGGING_FACE_TASKS) for kind in type(layer).__mro__)

"""Name the user's steps, and copy the inputs that a step might overwrite."""

import numpy as np
import PIL.Image
import torch

from vistx._compat import tree_map
from vistx.errors import T
from vistx.steps.effects import Transform


def name_of(step: Transform) -> str:
    """Return the name of a function, or of an object's class."""
    return getattr(step, "__name__", type(step).__name__)


def copy_images(item: T) -> T:
    """Copy the images and arrays in a nested item, for a step that may write into them."""
    return tree_map(_copy_of, item)


def _copy_of(leaf: object) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.clone()
    if isinstance(leaf, PIL.Image.Image | np.ndarray):
        return leaf.copy()
    return leaf

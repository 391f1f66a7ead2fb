"""What any caller of the user's steps needs: their names, and copies to give them."""

import numpy as np
import PIL.Image
import torch

from vistx._compat import tree_map
from vistx.errors import T
from vistx.steps.effects import Transform


def name_of(step: Transform) -> str:
    return getattr(step, "__name__", type(step).__name__)


def copied(item: T) -> T:
    """Copy the pictures and arrays in an item, for a step that may write into them."""
    return tree_map(_copy_of, item)


def _copy_of(leaf: object) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.clone()
    if isinstance(leaf, PIL.Image.Image | np.ndarray):
        return leaf.copy()
    return leaf

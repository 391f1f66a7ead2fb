"""Colours for images whose values are no brightness: depth, flow, heat maps and the like."""

import numpy as np
import PIL.Image
import PIL.ImageOps

# A few far pixels, such as the sky or the marks of unknown flow, must not take the whole scale.
_OUTLYING_SHARE = 0.01
_NOT_FINITE = (128, 128, 128)
_FLOW_CHANNELS = 2
_COLOR_CHANNELS = 3


def is_colored(channels: int) -> bool:
    """Return whether such measurements get colours. Three channels, as of normals, have some."""
    return channels != _COLOR_CHANNELS


def key_to_colors(channels: int) -> str:
    if channels == _FLOW_CHANNELS:
        return "hue is direction, white is still"
    return "purple low, yellow high" + (", in any channel" if channels > 1 else "")


def colored(values: np.ndarray) -> PIL.Image.Image:
    """Draw (C, H, W) floats: two channels as flow, and any other number by their largest value."""
    is_finite = np.isfinite(values).all(axis=0)
    values = np.where(is_finite, values, 0)
    if len(values) == _FLOW_CHANNELS:
        picture = _flow(values, is_finite)
    else:
        picture = shaded(_scaled(values.max(axis=0), is_finite))
    picture.paste(_NOT_FINITE, mask=PIL.Image.fromarray(~is_finite))
    return picture


def shaded(shades: np.ndarray) -> PIL.Image.Image:
    """Draw (H, W) values in 0..1 from purple through green to yellow."""
    return PIL.ImageOps.colorize(_band(shades), "#2a0a55", "#fde725", mid="#21918c")


def _scaled(plane: np.ndarray, is_finite: np.ndarray) -> np.ndarray:
    known = plane[is_finite]
    if not known.size:
        return plane
    low = known.min()
    return (plane - low) / _usual_reach(known - low)


def _flow(values: np.ndarray, is_finite: np.ndarray) -> PIL.Image.Image:
    """Follow the usual wheel: red to the right, yellow down, cyan to the left and violet up."""
    across, down = values
    lengths = np.hypot(across, down)
    hues = np.arctan2(down, across) / (2 * np.pi) % 1
    saturations = lengths / _usual_reach(lengths[is_finite])
    bands = [_band(hues), _band(saturations), _band(np.ones_like(hues))]
    return PIL.Image.merge("HSV", bands).convert("RGB")


def _usual_reach(distances: np.ndarray) -> float:
    """Return how far from 0 the values go. Those at 0 do not count, since a map may be sparse."""
    positive = distances[distances > 0]
    return float(np.quantile(positive, 1 - _OUTLYING_SHARE)) if positive.size else 1.0


def _band(shares: np.ndarray) -> PIL.Image.Image:
    return PIL.Image.fromarray((shares.clip(0, 1) * 255).astype(np.uint8))

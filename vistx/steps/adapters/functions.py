"""The adapter that represents a dataset's function calls, such as `cv2.resize(...)`, as steps.

It covers torchvision's functional API, PIL's methods, and functions of OpenCV, torch and skimage.
`vistx.watch` sees such calls while a dataset loads an item. It looks each up in the tables here,
and wraps it in a `FunctionStep`, so that it is shown and repeated as a transform is. To teach vistx
another function, add its name to `_FUNCTIONS_BY_EFFECT`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import PIL.Image

from vistx._compat import tree_map
from vistx.data.outputs.sample import pictures_in, without_batch
from vistx.records.layout import Image, shape_of
from vistx.steps.adapters.base import Adapter, Moves
from vistx.steps.effects import (
    ColorEffect,
    Draws,
    Effect,
    NormalizeEffect,
    RecolorEffect,
    ResizeEffect,
    SpatialEffect,
    Transform,
    ValuesOnlyEffect,
)

# For each effect and each library, the names of the functions, separated by spaces.
_FUNCTIONS_BY_EFFECT: dict[Effect, dict[str, str]] = {
    # These move no pixel, and fit none of the next three groups.
    ValuesOnlyEffect(may_be_random=False): {
        "torchvision": (
            "to_tensor pil_to_tensor to_pil_image to_image to_dtype convert_image_dtype "
            "rgb_to_grayscale to_grayscale gaussian_blur gaussian_noise jpeg"
        ),
        "PIL": "fromarray copy convert filter point grayscale autocontrast equalize invert",
        "cv2": "GaussianBlur blur medianBlur bilateralFilter equalizeHist erode dilate",
    },
    # These may reorder or rescale the channels, and only the result shows which they did.
    RecolorEffect(may_be_random=False): {
        "cv2": "cvtColor LUT normalize convertScaleAbs threshold",
    },
    # These need any floats to be in 0..1, so they belong before Normalize. PIL's take no floats.
    ColorEffect(may_be_random=False): {
        "torchvision": (
            "adjust_brightness adjust_contrast adjust_saturation adjust_hue adjust_gamma "
            "adjust_sharpness invert posterize solarize autocontrast equalize"
        ),
    },
    NormalizeEffect(may_be_random=False): {
        "torchvision": "normalize",
    },
    ResizeEffect(may_be_random=False): {
        "torchvision": "resize",
        "PIL": "resize thumbnail reduce contain",
        "cv2": "resize",
        "torch": "interpolate",
        "skimage": "resize",
    },
    SpatialEffect(may_be_random=False, may_pad=False): {
        "torchvision": "hflip vflip horizontal_flip vertical_flip",
        "PIL": "transpose mirror flip fit exif_transpose",
        "cv2": "flip rotate transpose",
    },
    SpatialEffect(may_be_random=False, only_pads_and_crops=True): {
        "torchvision": "crop center_crop pad",
        "PIL": "crop expand",
        "cv2": "copyMakeBorder",
    },
    SpatialEffect(may_be_random=False): {
        "torchvision": "rotate affine perspective elastic resized_crop",
        "PIL": "rotate transform pad",
        "cv2": "warpAffine warpPerspective remap",
    },
}


def _effects_by_function() -> dict[tuple[str, str], Effect]:
    effects = {}
    for effect, libraries in _FUNCTIONS_BY_EFFECT.items():
        for library, names in libraries.items():
            for name in names.split():
                effects[library, name] = effect
    return effects


FUNCTION_EFFECTS = _effects_by_function()
"""The effect of each known function, by its library and its name, such as `("cv2", "resize")`."""

PIL_WRITES_IN_PLACE = ("paste", "thumbnail", "putalpha", "putpixel", "putdata", "Draw", "close")
"""The functions of Pillow that change the image that they are given, or let the caller do so."""

OPENCV_ARGUMENTS = {
    "copyMakeBorder": "src top bottom left right borderType dst value",
    "warpAffine": "src M dsize dst flags borderMode borderValue",
    "warpPerspective": "src M dsize dst flags borderMode borderValue",
    "remap": "src map1 map2 interpolation dst borderMode borderValue",
}
"""The parameters of OpenCV's functions that pad. As C functions, they have no signature to read."""

# The arguments that make a function pad with black. To OpenCV, mode 0 is BORDER_CONSTANT.
_BLACK_FILL = {
    "padding_mode": "constant",
    "fill": 0,
    "fillcolor": 0,
    "color": 0,
    "value": 0,
    "borderValue": 0,
    "borderType": 0,
    "borderMode": 0,
}


class FunctionStep:
    """One observed call of a function, in the form of a step.

    Its arguments can be read as attributes, as a transform's can. Calling it repeats the call on
    another image.

    Args:
        name: The name that the step is shown by.
        function: The function that was called.
        positional: The arguments that were passed by position, in order, by their names.
        keywords: The arguments that were passed by keyword.
        image: The image among those arguments.

    Example:
        >>> import torch
        >>> from torchvision.transforms.functional import center_crop
        >>> image = torch.rand(3, 48, 64)
        >>> step = FunctionStep("crop", center_crop, {"img": image}, {"output_size": 8}, image)
        >>> step.output_size
        8
        >>> step(torch.rand(1, 20, 20)).shape
        torch.Size([1, 8, 8])
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        positional: Mapping[str, object],
        keywords: Mapping[str, object],
        image: Image,
    ) -> None:
        self.__name__ = name
        self._function = function
        self._image = image
        self._arguments = {**positional, **keywords}
        self._positional_count = len(positional)

    def __getattr__(self, name: str) -> Any:
        arguments = vars(self).get("_arguments", {})  # `copy` asks before the attribute is set
        if name not in arguments:
            raise AttributeError(name)
        return arguments[name]

    def __call__(self, image: Image, **overrides: object) -> Image:
        """Repeat the call on `image`. An override replaces only a given, non-None argument.

        So one set of overrides, such as `_BLACK_FILL`, serves functions with different parameters.
        """
        had_batch_axis = len(shape_of(self._image)) == 4
        if had_batch_axis and not isinstance(image, PIL.Image.Image):
            image = image[None]

        arguments = dict(self._arguments)
        for name, value in overrides.items():
            if arguments.get(name) is not None:
                arguments[name] = value
        arguments = tree_map(lambda leaf: image if leaf is self._image else leaf, arguments)

        positional_names = list(arguments)[: self._positional_count]
        positional = [arguments.pop(name) for name in positional_names]
        returned = self._function(*positional, **arguments)
        # A function that works in place returns no image, so its result is the image it was given.
        result = pictures_in([returned, image])[0]
        return without_batch(result)


class FunctionAdapter(Adapter):
    """The adapter for each `FunctionStep`. Its effect comes from `FUNCTION_EFFECTS`, by name."""

    def owns(self, cls: type) -> bool:
        return cls is FunctionStep

    def replay_moves(self, step: Transform, draws: Draws) -> Moves:
        """Return a function that repeats the call with a black fill, to show where it pads."""

        def move(image: Image) -> object:
            return step(image, **_BLACK_FILL)

        return [move]

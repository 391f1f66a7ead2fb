"""Functions that a dataset calls: torchvision's functional API, PIL's methods and OpenCV's."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import PIL.Image

from vistx._compat import tree_map
from vistx.data.outputs.sample import pictures_in, without_batch
from vistx.records.layout import Image, shape_of
from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import (
    Color,
    Draws,
    Effect,
    Normalize,
    Pointwise,
    Recolor,
    Resize,
    Spatial,
    Transform,
)

_BY_EFFECT: dict[Effect, str] = {
    Pointwise(draws=False): """torchvision: to_tensor pil_to_tensor to_pil_image to_image to_dtype
        convert_image_dtype rgb_to_grayscale to_grayscale gaussian_blur gaussian_noise jpeg;
        PIL: fromarray copy convert filter point grayscale autocontrast equalize invert;
        cv2: GaussianBlur blur medianBlur bilateralFilter equalizeHist erode dilate""",
    Recolor(draws=False): "cv2: cvtColor LUT normalize convertScaleAbs threshold",
    Color(draws=False): """torchvision: adjust_brightness adjust_contrast adjust_saturation
        adjust_hue adjust_gamma adjust_sharpness invert posterize solarize autocontrast equalize""",
    Normalize(draws=False): "torchvision: normalize",
    Resize(draws=False): """torchvision: resize; PIL: resize thumbnail reduce contain; cv2: resize;
        torch: interpolate; skimage: resize""",
    Spatial(draws=False, pads=False): """torchvision: hflip vflip horizontal_flip vertical_flip;
        PIL: transpose mirror flip fit exif_transpose; cv2: flip rotate transpose""",
    Spatial(draws=False, only_shifts=True): """torchvision: crop center_crop pad;
        PIL: crop expand; cv2: copyMakeBorder""",
    Spatial(draws=False): """torchvision: rotate affine perspective elastic resized_crop;
        PIL: rotate transform pad; cv2: warpAffine warpPerspective remap""",
}
FUNCTIONS = {
    (library.rstrip(":"), name): effect
    for effect, text in _BY_EFFECT.items()
    for library, *names in map(str.split, text.split(";"))
    for name in names
}
WRITES_IN_PLACE = ("paste", "thumbnail", "putalpha", "putpixel", "putdata", "Draw", "close")
"""Of PIL's functions."""
OPENCV_ARGUMENTS = {
    "copyMakeBorder": "src top bottom left right borderType dst value",
    "warpAffine": "src M dsize dst flags borderMode borderValue",
    "warpPerspective": "src M dsize dst flags borderMode borderValue",
    "remap": "src map1 map2 interpolation dst borderMode borderValue",
}

_FILLS = ("fill", "fillcolor", "color", "value", "borderValue", "borderType", "borderMode")
_BLACK: dict[str, object] = {"padding_mode": "constant"} | dict.fromkeys(_FILLS, 0)


class Called:
    """A call that was seen, as a step: its arguments are attributes, and it takes another image."""

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        positional: Mapping[str, object],
        keywords: Mapping[str, object],
        image: Image,
    ) -> None:
        self.__name__, self._function, self._image = name, function, image
        self._arguments, self._count = {**positional, **keywords}, len(positional)

    def __getattr__(self, name: str) -> Any:
        if name not in (arguments := vars(self).get("_arguments", {})):
            raise AttributeError(name)
        return arguments[name]

    def __call__(self, image: Image, **changes: object) -> Image:
        if len(shape_of(self._image)) == 4 and not isinstance(image, PIL.Image.Image):
            image = image[None]
        changes = {k: x for k, x in changes.items() if self._arguments.get(k) is not None}
        given = tree_map(lambda x: image if x is self._image else x, self._arguments | changes)
        pairs = list(given.items())
        result = self._function(*dict(pairs[: self._count]).values(), **dict(pairs[self._count :]))
        return without_batch(pictures_in([result, image])[0])  # the second, if it works in place


class Functions(Adapter):
    def owns(self, cls: type) -> bool:
        return cls is Called

    def replays(self, step: Transform, draws: Draws) -> Sequence[Callable[[Image], object]]:
        return [lambda probe: step(probe, **_BLACK)]

"""The role of a picture beside the main image: an image, a label mask, or a map of neither kind."""

from collections.abc import Callable, Sequence

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors

from vistx._compat import cached_property
from vistx.analysis.roles.label_masks import flat_share, is_binary, is_label_mask, is_line_drawing
from vistx.analysis.roles.verdict import IMAGE, LABEL_MASK, OTHER, RoleVerdict
from vistx.data.outputs import names
from vistx.data.outputs.targets import as_numbers, is_whole, label_ids
from vistx.records.item import Certainty, Role
from vistx.records.layout import Image, guess_axes, shape_of
from vistx.records.sample import Sample
from vistx.records.schema import IGNORE

AsRead = Callable[[Image], Sample | None]

_MEASUREMENT_FILES = (".pfm", ".flo", ".exr", ".dpt")
_ARRAY_FILES = (".npy", ".npz", ".pt", ".pth", ".pkl", ".h5", ".hdf5", ".safetensors")
_MEASUREMENT_WORDS = {
    "disp": "disparity",
    "heat": "heat map",
    "alpha": "matte",
    "normal": "normals",
}
_PLAIN_MASK_KEYS = ("", "mask", "label", "labels", "segmentation")
_SMALLEST_SIDE = 16  # of a picture whose size has nothing to do with the main image's
_ASPECT_SLACK = 0.1  # for the rounding of a smaller copy's sides
# In standard deviations. Neighbours in noise differ by about 1, and in a photo by under 0.2.
_NOISY_STEP = 0.7
_SMALLEST_PATCH = 4  # in pixels, the side of a vision transformer's patch
_SMALLEST_HOLES = 0.005  # of the pixels; fewer may be black by chance
_LOOKED_AT = 64  # rows and columns, where a sample of the pixels is enough


class Picture:
    """One picture of an item, and what is known of where it came from."""

    def __init__(self, key: str, value: Image, as_read: AsRead | None) -> None:
        self.key = key
        self.value = value
        self._as_read = as_read

    @cached_property
    def sample(self) -> Sample:
        is_stack = isinstance(self.value, tv_tensors.Mask) and self.value.ndim == 3
        return Sample(self.value, "CHW" if is_stack else guess_axes(self.value))

    @cached_property
    def original(self) -> Sample | None:
        """The picture as it was read, if that is known."""
        return self._as_read(self.value) if self._as_read else None

    @cached_property
    def files(self) -> set[str]:
        return set(self.original.files) if self.original else set()

    @property
    def has_picture_file(self) -> bool:
        """Whether it was read from a file that can only hold a picture, and not just any array."""
        return any(not file.lower().endswith(_ARRAY_FILES) for file in self.files)

    @cached_property
    def pixels(self) -> np.ndarray:
        """(C, h, w), an even sample of them."""
        height, width = self.sample.size
        return self.sample.values()[:, :: height // _LOOKED_AT + 1, :: width // _LOOKED_AT + 1]


def picture_verdict(picture: Picture, main: Picture) -> RoleVerdict:
    """Return the role of a picture by its name, its type, its file and its pixels."""
    key = picture.key
    if _is_plainly_classes(picture, main):
        return LABEL_MASK if key else RoleVerdict(Role.LABEL_MASK, Certainty.GUESSED)
    is_named_otherwise = names.NOT_PICTURES.search(key) and not picture.has_picture_file
    if is_named_otherwise and not _is_color_photo(picture):
        return OTHER
    if _is_kept_as_read(picture, main):
        return RoleVerdict(Role.OTHER, remark="the image as it was read")
    if names.AUXILIARY_MAPS.search(key) and not _is_color_photo(picture):
        return OTHER
    if names.MEASUREMENTS.search(key):
        is_validity = names.MASKS.search(key) and is_binary(picture.pixels)  # as "depth_mask" is
        return OTHER if is_validity else measurement_verdict(picture)
    if isinstance(picture.value, tv_tensors.Image | tv_tensors.Video):
        if not names.MASKS.search(key) and picture.sample.channels in (3, 4) and not picture.files:
            return IMAGE
    elif not _is_laid_out_as_picture(picture, main):
        return OTHER
    if names.IMAGES.search(key) and not names.MAYBE_MASKS.search(key):
        return IMAGE
    if not key and _is_padding_mask(picture, main):
        return RoleVerdict(Role.OTHER, Certainty.GUESSED, "taken for a padding mask")
    if _is_patch_mask(picture, main):
        return RoleVerdict(Role.OTHER, Certainty.GUESSED, "taken for a mask of patches")
    if _is_hole_mask(picture, main):
        return RoleVerdict(Role.OTHER, Certainty.GUESSED, "taken for a mask of holes")
    if _is_blank_measurement(picture, main):
        return measurement_verdict(picture)
    if _holds_classes(picture, main):
        is_said = isinstance(picture.value, tv_tensors.Mask) or names.MAYBE_MASKS.search(key)
        return LABEL_MASK if is_said else RoleVerdict(Role.LABEL_MASK, Certainty.GUESSED)
    return measurement_verdict(picture) if _holds_measurements(picture, main) else IMAGE


def measurement_verdict(picture: Picture) -> RoleVerdict:
    named = names.MEASUREMENTS.search(picture.key)
    if named:
        word = named[0].lower()
        return RoleVerdict(Role.IMAGE, Certainty.SURE, _MEASUREMENT_WORDS.get(word, word), True)
    remark = "flow" if _may_be_flow(picture) else "measurements"
    return RoleVerdict(Role.IMAGE, Certainty.GUESSED, remark, True)


def _may_be_flow(picture: Picture) -> bool:
    """Return whether it has two channels that are not just shares, as a matte and its mask are."""
    if picture.sample.channels != 2:
        return False
    pixels = picture.pixels
    are_shares = pixels.any() and pixels.min() >= 0 and pixels.max() <= 1
    return not are_shares


def revised(
    picture: Picture, verdict: RoleVerdict, others: Sequence[tuple[Picture, RoleVerdict]]
) -> RoleVerdict:
    """Return the role of a map that has no telling name, in the light of the pictures before it.

    A map of 0 and 1 after flow or depth says where that is valid, and fractions that are computed
    from a label mask are its weights. A picture with a file of its own is neither.
    """
    is_open = not picture.key and verdict.certainty is Certainty.GUESSED
    is_bare_mask = picture.key == "mask" and picture.pixels.dtype == bool
    if not (is_open or is_bare_mask) or picture.sample.channels > 1:
        return verdict
    for other, its_verdict in others:
        if picture.files - other.files or picture.sample.size != other.sample.size:
            continue
        if its_verdict.holds_measurements and is_binary(picture.pixels):
            return RoleVerdict(Role.OTHER, Certainty.GUESSED, "taken for a map of valid pixels")
        is_intact_mask = its_verdict.role is Role.LABEL_MASK and is_whole(other.pixels)
        if is_intact_mask and not is_whole(picture.pixels):
            return RoleVerdict(Role.OTHER, Certainty.GUESSED, "taken for weights")
    return verdict


def _is_kept_as_read(picture: Picture, main: Picture) -> bool:
    """Return whether it is the main image before its transform, as Hugging Face's items keep."""
    if not names.AS_READ.search(picture.key) or picture.files - main.files:
        return False
    if not isinstance(main.value, torch.Tensor) and main.key != "pixel_values":
        return False
    return not isinstance(picture.value, torch.Tensor) and not picture.sample.is_float


def _is_blank_measurement(picture: Picture, main: Picture) -> bool:
    """Return whether it is the flow of a still scene, or heat maps with no point in sight."""
    if names.MAYBE_MASKS.search(picture.key) or isinstance(picture.value, tv_tensors.Mask):
        return False
    channels = picture.sample.channels
    is_smaller_stack = channels > 4 and picture.sample.size != main.sample.size
    if not picture.sample.is_float or not (channels == 2 or is_smaller_stack):
        return False
    return not picture.sample.values().any()


def _is_color_photo(picture: Picture) -> bool:
    return picture.sample.channels == 3 and flat_share(picture.pixels[0]) < 0.5


def _is_plainly_classes(picture: Picture, main: Picture) -> bool:
    """Return whether it is what a loss takes as classes, which saves tracing it to its file."""
    if picture.key not in _PLAIN_MASK_KEYS or isinstance(picture.value, tv_tensors.Mask):
        return False
    if shape_of(picture.value) != main.sample.size or picture.pixels.dtype != np.int64:
        return False
    if is_binary(picture.pixels) or _is_like(picture, main):
        return False
    return is_label_mask(picture.key, picture.sample)


def _is_laid_out_as_picture(picture: Picture, main: Picture) -> bool:
    """Return False for what only has as many axes, such as a text's embeddings."""
    if isinstance(picture.value, PIL.Image.Image | tv_tensors.Mask) or picture.has_picture_file:
        return True
    shape = shape_of(picture.value)
    size = main.sample.size
    if size in (shape[-2:], shape[:2], picture.sample.size):
        return True
    if names.MASKS.search(picture.key) or names.IMAGES.search(picture.key):
        return True
    if picture.files:
        return picture.sample.channels == 3 or not _is_noise(picture)
    height, width = picture.sample.size
    if min(height, width) < _SMALLEST_SIDE or _is_one_hot_sequence(picture):
        return False
    if picture.sample.channels not in (3, main.sample.channels) and _is_noise(picture):
        return False
    has_same_aspect = abs(height * size[1] / (width * size[0]) - 1) < _ASPECT_SLACK
    has_channels = len(shape) > 2 and picture.sample.channels <= 4
    return has_same_aspect or has_channels or is_whole(picture.pixels)


def _is_one_hot_sequence(picture: Picture) -> bool:
    if picture.sample.channels > 1 or not is_binary(picture.pixels):
        return False
    return bool((picture.sample.values()[0].sum(axis=1) == 1).all())


def _is_noise(picture: Picture) -> bool:
    """Return whether its fractions have no likeness to their neighbours, as in embeddings."""
    rows = picture.sample.values()[0, :_LOOKED_AT].astype(float)
    if not np.isfinite(rows).all() or is_whole(rows):
        return False
    return bool(np.median(np.abs(np.diff(rows, axis=1))) > _NOISY_STEP * rows.std())


def _is_padding_mask(picture: Picture, main: Picture) -> bool:
    """Return whether it marks a rectangle at the top left, and the rest of the image is blank."""
    if picture.files - main.files or picture.sample.size != main.sample.size:
        return False
    if picture.sample.channels > 1 or not is_binary(picture.pixels):
        return False
    plane = picture.pixels[0]
    is_real = plane == plane[0, 0]
    if is_real.all():
        return plane.dtype == bool and bool(plane[0, 0])
    if not np.array_equal(is_real, np.outer(is_real[:, 0], is_real[0])):
        return False
    outside = main.pixels[:, ~is_real]
    inside = main.pixels[:, is_real]
    return bool((outside == outside[:, :1]).all() and (inside != inside[:, :1]).any())


def _is_patch_mask(picture: Picture, main: Picture) -> bool:
    """Return whether it is made on a grid of patches, as the choice of those to hide is."""
    if picture.files or isinstance(picture.value, tv_tensors.Mask):
        return False
    if picture.key not in ("", "mask") and "patch" not in picture.key:
        return False
    height, width = picture.sample.size
    patch = main.sample.size[0] // height
    if patch < _SMALLEST_PATCH or main.sample.size != (patch * height, patch * width):
        return False
    was_shrunk = picture.original is not None and picture.original.size[0] > height
    return not was_shrunk and picture.sample.channels == 1 and is_binary(picture.pixels)


def _is_hole_mask(picture: Picture, main: Picture) -> bool:
    """Return whether it is from an unrelated file and multiplied into the image, for inpainting."""
    if picture.sample.size != main.sample.size or not (picture.files and main.files):
        return False
    if set(map(names.file_key, picture.files)) & set(map(names.file_key, main.files)):
        return False
    is_black = np.asarray(~main.pixels.any(axis=0))
    for hole_value in (0, 1):
        is_hole = (picture.pixels == hole_value).all(axis=0)
        if is_hole.mean() >= _SMALLEST_HOLES and is_black[is_hole].all():
            assert main.original
            was_black = ~main.original.values().any(axis=0)
            return bool(was_black.mean() < is_hole.mean() / 2)
    return False


def _holds_classes(picture: Picture, main: Picture) -> bool:
    is_named = bool(names.MASKS.search(picture.key))
    is_typed = isinstance(picture.value, tv_tensors.Mask)
    if is_typed and not picture.sample.is_float:
        return True
    if picture.original and picture.files - main.files:
        if is_label_mask(picture.key, picture.original):
            is_meant = is_named or is_typed or _is_made_zero_and_one(picture)
            return is_meant or not is_line_drawing(picture.original)
        return _has_class_ids(picture, main) and not _is_like(picture, main)
    if picture.files and _is_like(picture, main) and not is_named:  # a second view
        return False
    if picture.original and not picture.files and is_label_mask(picture.key, picture.original):
        return is_named or not _is_like(picture, main) or picture.sample.channels == 1
    if _has_class_ids(picture, main):
        return True
    if is_named or is_typed:
        return flat_share(picture.sample.values()[0]) >= 0.5
    return picture.sample.channels == 1 and _was_label_mask(picture)


def _is_made_zero_and_one(picture: Picture) -> bool:
    """Return whether white has become the integer 1, which is done to classes and to no drawing."""
    if picture.sample.is_float or not (picture.pixels == 1).any():
        return False
    return bool(np.isin(picture.pixels, (0, 1, IGNORE)).all())


def _is_like(picture: Picture, main: Picture) -> bool:
    """Return whether it has the main image's channels and kind of numbers."""
    if picture.sample.channels != main.sample.channels:
        return False
    return picture.pixels.dtype == main.pixels.dtype


def _has_class_ids(picture: Picture, main: Picture) -> bool:
    """Return whether it reads as a label mask as it is now."""
    if picture.sample.channels == 3 and not is_binary(picture.pixels):
        return False
    array = as_numbers(picture.value)
    if array is None or not is_whole(picture.pixels):
        return False
    if array.ndim == 4 or (array.ndim == 3 and "T" in main.sample.axes):  # one for each frame
        return array.dtype.kind in "bi" or (array.dtype.kind == "u" and array.ndim == 3)
    return label_ids(picture.key, array, main.sample.size, may_differ=True) is not None


def _was_label_mask(picture: Picture) -> bool:
    """Return whether it is a label mask that ToTensor has divided by 255."""
    if not picture.sample.is_float or flat_share(picture.pixels[0]) < 0.5:
        return False
    scaled = picture.sample.values()[0] * 255
    if not np.allclose(scaled, scaled.round(), atol=1e-3):
        return False
    return is_label_mask(picture.key, Sample(scaled.round(), "HW"))


def _holds_measurements(picture: Picture, main: Picture) -> bool:
    if any(file.lower().endswith(_MEASUREMENT_FILES) for file in picture.files):
        return True
    if isinstance(picture.value, tv_tensors.Mask) or names.MASKS.search(picture.key):
        return picture.sample.channels != 3
    channels = picture.sample.channels
    if channels == main.sample.channels or channels in (3, 4):
        return False
    if channels > 1:
        return True
    if picture.original and picture.files:
        stored = picture.original.values()[0]
        if stored.dtype != np.uint8:
            return True
        is_matte = ((stored == 0) | (stored == 255)).mean() > 0.5
        return bool(is_matte) and not is_line_drawing(picture.original)
    return picture.pixels.dtype != np.uint8

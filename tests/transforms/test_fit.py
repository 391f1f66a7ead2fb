import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from tests.helpers import assert_same, devices, dtypes, noise, picture, pixels, sizes, write_images
from vistx import VistxError, load_images
from vistx import transforms as T

FITS = [
    T.SmartResizePad(32),
    T.SmartResizePad((24, 32), keep_aspect=True),
    T.Letterbox((32, 48), fill="border"),
    T.ResizeToFit(16),
    T.PadToSize((30, 50), padding_mode="reflect"),
    T.PadToSquare(position="top-left", fill=(1, 0, 1)),
    T.PadToMultiple(8, padding_mode="edge"),
]
each_fit = pytest.mark.parametrize("transform", FITS, ids=repr)
modes = st.sampled_from(["constant", "edge", "reflect", "symmetric"])


def numpy_pad(array, target, mode="constant", position="center", **options):
    extra = [max(0, t - s) for s, t in zip(array.shape[-2:], target, strict=True)]
    before = [e // 2 if position == "center" else 0 for e in extra]
    widths = [(0, 0)] * (array.ndim - 2) + [(b, e - b) for b, e in zip(before, extra, strict=True)]
    return np.pad(array, widths, mode, **options)


def pillow_resize(image, size):
    return pixels(image.resize(size[::-1], PIL.Image.Resampling.BILINEAR)).astype(float)


@given(sizes, sizes, modes, st.sampled_from(["center", "top-left"]), dtypes, st.integers(0, 3))
def test_padding_of_tensors_matches_numpy(size, target, mode, position, dtype, leading):
    image = noise(*[2] * leading, *size, dtype=dtype)
    output = T.PadToSize(target, padding_mode=mode, position=position)(image)
    expected = numpy_pad(image.numpy(), target, mode, position)
    np.testing.assert_array_equal(output.numpy(), expected, strict=True)


@given(sizes, sizes, modes, st.sampled_from(["RGB", "L", "RGBA", "CMYK", "P", "F"]))
def test_padding_of_pil_images_matches_numpy(size, target, mode, pil_mode):
    image = picture(*size).convert(pil_mode)
    output = T.PadToSize(target, padding_mode=mode)(image)
    assert output.mode == pil_mode
    np.testing.assert_array_equal(pixels(output), numpy_pad(pixels(image), target, mode))


def test_large_labels_survive_reflection():
    mask = tv_tensors.Mask(torch.full((4, 4), 2**24 + 1))
    assert T.PadToSize(6, padding_mode="reflect")(mask).unique().tolist() == [2**24 + 1]


@given(sizes, sizes, st.booleans())
def test_smart_resize_pad(size, target, as_pil):
    image = picture(*size) if as_pil else noise(3, *size)
    output = T.SmartResizePad(target)(image)
    if size[0] <= target[0] and size[1] <= target[1]:
        np.testing.assert_array_equal(pixels(output), numpy_pad(pixels(image), target))
    else:
        np.testing.assert_allclose(pixels(output), pillow_resize(picture(*size), target), atol=2)


@given(sizes, sizes)
def test_letterbox_fills_one_side_and_keeps_the_aspect(size, target):
    image = noise(3, *size)
    output = T.Letterbox(target)(image)
    real = output[0] > 0
    inner = int(real.any(1).sum()), int(real.any(0).sum())
    scale = min(target[0] / size[0], target[1] / size[1])
    assert inner == pytest.approx([max(1, side * scale) for side in size], abs=0.501)
    expected = numpy_pad(pillow_resize(picture(*size), inner), target)
    np.testing.assert_allclose(output, expected, atol=2)


@given(sizes, sizes)
def test_resize_to_fit_only_shrinks(size, target):
    image = picture(*size)
    output = T.ResizeToFit(target)(image)
    scale = min(1, target[0] / size[0], target[1] / size[1])
    assert output.size[::-1] == pytest.approx([max(1, side * scale) for side in size], abs=0.501)
    assert_same(output, image.resize(output.size, PIL.Image.Resampling.BILINEAR))
    assert_same(T.SmartResizePad(target, keep_aspect=True)(image), T.PadToSize(target)(output))


@given(sizes, st.integers(1, 20))
def test_square_and_multiple(size, multiple):
    image = noise(3, *size)
    assert T.PadToSquare()(image).shape == (3, max(size), max(size))
    for before, after in zip(size, T.PadToMultiple(multiple)(image).shape[1:], strict=True):
        assert after % multiple == 0
        assert before <= after < before + multiple


@pytest.mark.parametrize("size", [(1, 5000), (5000, 1)])
def test_a_strip_never_rounds_to_nothing(size):
    assert sorted(T.ResizeToFit(64)(picture(*size)).size) == [1, 64]
    assert T.Letterbox(64)(noise(3, *size)).count_nonzero() == 3 * 64


@given(sizes, dtypes)
def test_resizing_to_one_column_is_right(size, dtype):
    image = noise(3, 2 * size[0], size[1] + 1).to(dtype)
    expected = pillow_resize(picture(*image.shape[1:]), (size[0], 1))
    np.testing.assert_allclose(T.SmartResizePad((size[0], 1))(image), expected, atol=1)


def test_uint16_is_rounded_and_does_not_wrap():
    image = torch.zeros(1, 8, 8, dtype=torch.int32)
    image[..., 4:] = 65535
    output = T.Letterbox(20, interpolation="bicubic")(image.to(torch.uint16))
    expected = F.resize(image.float(), [20, 20], v2.InterpolationMode.BICUBIC).clamp(0, 65535)
    assert output.dtype == torch.uint16
    assert (output.float() - expected).abs().max() <= 0.5


@given(sizes, dtypes)
def test_border_fill_is_the_median_of_each_images_own_border(size, dtype):
    batch = noise(2, 3, *size, dtype=dtype)
    ring = np.ones(size, bool)
    ring[1:-1, 1:-1] = False
    expected = np.quantile(batch.numpy()[..., ring], 0.5, axis=-1, method="lower")
    transform = T.PadToSize(44, fill="border")
    np.testing.assert_array_equal(transform(batch)[..., 0, 0], expected)
    if dtype == torch.uint8:
        assert_same(transform(F.to_pil_image(batch[0])), transform(batch)[0])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "I;16", "I", "F", "RGBA", "CMYK"])
def test_border_fill_is_invisible_on_a_plain_image(mode):
    image = PIL.Image.new("L", (5, 4), 255 if mode == "1" else 170).convert(mode)
    output = T.PadToSize(9, fill="border")(image)
    assert output.mode == mode
    np.testing.assert_array_equal(pixels(output), numpy_pad(pixels(image), (9, 9), "edge"))


@pytest.mark.parametrize("image", [picture(4, 4), noise(3, 4, 4), noise(2, 3, 4, 4)])
@pytest.mark.parametrize("fill", [114, np.uint8(114), [114], (10, 20, 30)])
def test_constant_fills_match_torchvision(image, fill):
    expected = F.pad(image, [1], fill=np.asarray(fill).tolist())
    assert_same(T.PadToSize(6, fill=fill)(image), expected)


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"fill": 114}, 0),
        ({"fill": "border"}, 0),
        ({"fill": {tv_tensors.Mask: 255, "others": "border"}}, 255),
        ({"fill": {tv_tensors.Mask: 255}, "padding_mode": "reflect"}, 255),
    ],
)
def test_label_masks_are_not_blended_and_take_their_own_fill(options, label):
    mask = tv_tensors.Mask((noise(10, 20) % 2) * 40 + 3)
    _, output = T.Letterbox(33, **options)(picture(10, 20), mask)
    assert isinstance(output, tv_tensors.Mask)
    assert output[8:24].unique().tolist() == [3, 43]
    assert output[:8].unique().tolist() == [label]


def test_a_label_mask_is_mirrored_with_its_image():
    image = noise(1, 5, 5)
    output, mask = T.PadToSize(20, padding_mode="reflect")(image, tv_tensors.Mask(image[0]))
    assert_same(mask, output[0])


def test_nested_targets_move_with_the_image():
    sample = {
        "video": tv_tensors.Video(noise(2, 3, 10, 20)),
        "targets": [
            tv_tensors.BoundingBoxes([[2.0, 1, 10, 5]], format="XYXY", canvas_size=(10, 20)),
            tv_tensors.KeyPoints([[4.0, 3]], canvas_size=(10, 20)),
        ],
        "label": torch.tensor(7),
        "name": "a",
    }
    output = T.Letterbox(40)(sample)
    boxes, points = output["targets"]
    assert isinstance(output["video"], tv_tensors.Video)
    assert output["video"].shape == (2, 3, 40, 40)
    assert (boxes.tolist(), tuple(boxes.canvas_size)) == ([[4, 12, 20, 20]], (40, 40))
    assert (points.tolist(), tuple(points.canvas_size)) == ([[8, 16]], (40, 40))
    assert (output["label"], output["name"]) == (7, "a")


@each_fit
@given(size=st.tuples(st.integers(10, 70), st.integers(10, 70)))
def test_restore_brings_back_boxes_and_sizes(transform, size):
    boxes = tv_tensors.BoundingBoxes([[2.0, 1, 9, 7]], format="XYXY", canvas_size=size)
    sample = [picture(*size), tv_tensors.Mask(noise(*size)), boxes]
    restored = [transform.restore(output, size) for output in transform(sample)]
    assert [tuple(F.get_size(each)) for each in restored] == [size] * 3
    assert isinstance(restored[1], tv_tensors.Mask)
    torch.testing.assert_close(restored[2].data, boxes.data)


@given(sizes, st.sampled_from(["center", "top-left"]))
def test_restore_undoes_padding_exactly(size, position):
    transform = T.SmartResizePad(41, position=position)
    for image in (picture(*size), noise(*size), noise(2, 3, *size)):
        assert_same(transform.restore(transform(image), size), image)


def test_restore_refuses_an_output_of_another_size():
    with pytest.raises(VistxError, match=r"\(32, 32\).*got \(16, 16\)"):
        T.Letterbox(32).restore(noise(1, 16, 16), (10, 20))


@each_fit
def test_gradients(transform):
    image = torch.rand(3, 5, 19, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(transform, image.requires_grad_(), fast_mode=True)


@each_fit
@pytest.mark.parametrize("device", [*devices, "meta"])
def test_stays_on_the_device(transform, device):
    image = noise(3, 9, 35, dtype=torch.float32)
    output = transform(image.to(device))
    assert (output.device.type, output.shape) == (device, transform(image).shape)


@each_fit
def test_composes_pickles_and_has_a_repr_that_rebuilds_it(transform):
    image = picture(9, 35)
    copies = [
        v1.Compose([transform]),
        v2.Compose([transform]),
        pickle.loads(pickle.dumps(transform)),
        eval(repr(transform), vars(T)),
    ]
    for copy in copies:
        assert_same(copy(image), transform(image))


def test_runs_in_spawned_workers(tmp_path):
    transform = v2.Compose([T.Letterbox(16, fill="border"), T.Invert(), v2.PILToTensor()])
    folder = write_images(tmp_path, {"a.png": (5, 9), "b.png": (30, 20)})
    images = load_images(folder, transform=transform)
    (batch,) = DataLoader(images, batch_size=2, num_workers=1, multiprocessing_context="spawn")
    assert_same(batch, torch.stack(list(images)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Letterbox(0), "size.*got 0"),
        (lambda: T.Letterbox(2.5), "size.*got 2.5"),
        (lambda: T.PadToSize((1, 2, 3)), r"size.*\(1, 2, 3\)"),
        (lambda: T.PadToMultiple(True), "multiple.*got True"),
        (lambda: T.PadToSquare(fill="white"), "fill.*got 'white'"),
        (lambda: T.PadToSquare(fill={"mask": 255}), "fill.*tv_tensors.Mask.*'mask'"),
        (lambda: T.PadToSquare(fill={tv_tensors.Mask: "border"}), "label mask.*'border'"),
        (lambda: T.PadToSquare(position="left"), "'top-left', got 'left'"),
        (lambda: T.PadToSquare(padding_mode="wrap"), "padding_mode.*'wrap'"),
        (lambda: T.PadToSquare(fill=300)(noise(3, 2, 4)), r"255.*uint8.*300"),
        (lambda: T.PadToSquare(fill=(1, 2))(picture(2, 4)), r"3 channels.*\(1, 2\)"),
        (
            lambda: T.PadToSquare()(picture(2, 4), tv_tensors.Mask(noise(4, 2))),
            r"PadToSquare.*\(2, 4\), \(4, 2\)",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(VistxError, match=message):
        call()


def test_a_label_mask_takes_the_fill_for_others_as_in_torchvision():
    fill = {tv_tensors.Image: 0, "others": 255}
    sample = tv_tensors.Image(noise(3, 4, 4)), tv_tensors.Mask(torch.ones(4, 4, dtype=torch.uint8))
    assert_same(T.PadToSize(8, fill=fill)(*sample)[1], v2.Pad(2, fill=fill)(*sample)[1])


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64])
def test_a_predicted_mask_is_restored_without_blending_or_shifting(dtype):
    labels = (noise(1, 64, 64) % 2 * 7).to(dtype)
    expected = F.resize(labels.byte(), [401, 401], v2.InterpolationMode.NEAREST_EXACT).to(dtype)
    assert_same(T.Letterbox(64).restore(labels, (401, 401)), expected)


@pytest.mark.parametrize("fill", [300, -1, 0.5])
@pytest.mark.parametrize("image", [picture(4, 4), noise(3, 4, 4)], ids=["PIL", "tensor"])
def test_a_fill_that_8_bits_cannot_hold_is_refused(image, fill):
    with pytest.raises(VistxError, match=f"255.*uint8.*{fill}"):
        T.PadToSize(8, fill=fill)(image)

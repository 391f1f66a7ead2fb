"""Source maps, held against what the libraries themselves do to points and to pixels."""

import pickle

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import vistx
from tests.analysis.pixels.test_composites import cutmix, mosaic, photo
from tests.analysis.steps import spatial_steps
from vistx.records.item import inputs_of
from vistx.records.source_map import compose_source_maps

NEAREST = v2.InterpolationMode.NEAREST
side = st.integers(24, 60)


class Made(torch.utils.data.Dataset):
    """Its one item is what `make` returns for these files, each read as an array."""

    def __init__(self, folder, make, count=1):
        self.paths = [folder / f"{seed}.png" for seed in range(count)]
        for seed, path in enumerate(self.paths):
            PIL.Image.fromarray(photo(seed)).save(path)
        self.make = make

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.make(*[np.array(PIL.Image.open(path)) for path in self.paths])


def hidden(step):
    return lambda image: step(image)


def assert_predicts(trace, tolerance=3.0):
    """Moving the inputs as the map says must give the result, wherever that is no padding."""
    source_map = compose_source_maps(trace.stages)
    inputs = [stage.sample.values() for stage in inputs_of(trace.stages)]
    predicted = 0
    is_shown = False
    for layer in source_map.layers:
        moved = layer.pull(inputs[layer.source].astype(float), smooth=True)
        predicted = predicted + layer.weight * np.nan_to_num(moved)
        is_shown = is_shown | ~np.isnan(moved[0])
    errors = np.abs(predicted - trace.stages[-1].sample.values())
    assert errors[:, is_shown].mean() < tolerance
    if trace.mask is not None:
        assert (is_shown != trace.mask.numpy()).mean() < 0.06


@pytest.mark.parametrize("as_kind", [F.to_pil_image, F.to_image])
@settings(max_examples=40)
@given(st.lists(spatial_steps(v2), min_size=1, max_size=2), side, side, st.integers(0, 99))
def test_points_go_where_torchvision_puts_them(as_kind, steps, height, width, seed):
    points = np.random.default_rng(seed).uniform(0.3, 0.7, (5, 2)) * (width, height)
    target = tv_tensors.KeyPoints(points, canvas_size=(height, width))
    image = as_kind(photo(seed, height, width))
    trace = vistx.trace(v2.Compose(steps), image, seed, target=target)
    assume(trace.output is not None and all(stage.mask.sum() > 99 for stage in trace.steps))
    (layer,) = compose_source_maps(trace.stages).layers
    # torchvision counts a point from the centre of the first pixel in a flip, and not in a resize.
    slack = 1 + 1.5 * max(1, np.abs(layer.axes).max())
    (moved,) = trace.targets.values()
    np.testing.assert_allclose(layer.push_points(points), moved, atol=slack)


WARPS = {
    "perspective": v2.RandomPerspective(0.5, p=1),
    "v1 perspective": v1.RandomPerspective(0.5, p=1),
    "elastic": v2.ElasticTransform(120.0, 6.0),
    "resized crop": v2.RandomResizedCrop(50, (0.5, 1)),
    "rotation": v2.RandomRotation(40, v2.InterpolationMode.BILINEAR, expand=True),
    "choice": v2.RandomChoice([v2.Pad(5), v2.Compose([v2.CenterCrop(40), v2.Resize(64)])]),
}


@pytest.mark.parametrize("name", WARPS)
@pytest.mark.parametrize("wrap", [lambda step: step, hidden], ids=["known", "custom"])
@settings(max_examples=4)
@given(seed=st.integers(0, 99))
def test_a_map_predicts_torchvisions_result(name, wrap, seed):
    image = F.to_image(photo(seed))
    trace = vistx.trace(wrap(WARPS[name]), image, seed)
    assert_predicts(trace)
    assert (trace.mask != vistx.trace(WARPS[name], image, seed).mask).float().mean() < 0.02


@pytest.mark.parametrize(
    "step",
    [
        A.ElasticTransform(60, 8, p=1),
        A.GridDistortion(p=1),
        A.OpticalDistortion((0.2, 0.4), p=1),
        A.ThinPlateSpline((0.05, 0.1), p=1),
        A.Perspective((0.05, 0.15), p=1),
        A.Affine(rotate=(-30, 30), border_mode=cv2.BORDER_REFLECT, p=1),
        A.PadIfNeeded(90, 100, position="random", border_mode=cv2.BORDER_REFLECT),
        A.RandomCrop(70, 50, pad_if_needed=True),
        A.D4(p=1),
    ],
    ids=lambda step: type(step).__name__,
)
@settings(max_examples=3)
@given(seed=st.integers(0, 99))
def test_a_map_predicts_albumentations_result(step, seed):
    assert_predicts(vistx.trace(step, photo(seed), seed))


@pytest.mark.parametrize("wrap", [lambda step: step, hidden], ids=["known", "custom"])
@pytest.mark.parametrize("alpha", [30.0, 50.0])
def test_a_mild_elastic_warp_does_not_pass_for_affine(wrap, alpha):
    trace = vistx.trace(wrap(v2.ElasticTransform(alpha, 5.0)), F.to_image(photo(0, 120, 160)))
    (layer,) = trace.steps[0].source_map.layers
    assert layer.bends
    assert not layer.is_identity


def as_pil(array):
    return PIL.Image.fromarray(array)


STATEMENTS = {
    "reversed": lambda x: x[:, ::-1],
    "sliced": lambda x: x[7:50, 11:60],
    "sliced and turned over": lambda x: x[7:50, 11:60][::-1],
    "sliced and transposed": lambda x: x[7:50, 11:60].transpose(1, 0, 2),
    "rot90": lambda x: np.rot90(x, 3).copy(),
    "transposed": lambda x: x.transpose(1, 0, 2),
    "channels first": lambda x: torch.from_numpy(x).permute(2, 0, 1).flip(-1),
    "padded": lambda x: np.pad(x, ((3, 9), (5, 0), (0, 0))),
    "cv2.flip": lambda x: cv2.flip(x, 0),
    "cv2.rotate": lambda x: cv2.rotate(x, cv2.ROTATE_90_CLOCKWISE),
    "cv2.resize": lambda x: cv2.resize(x, (120, 100)),
    "cv2.copyMakeBorder": lambda x: cv2.copyMakeBorder(x, 1, 2, 3, 4, cv2.BORDER_REFLECT),
    "cv2.warpAffine": lambda x: cv2.warpAffine(x, np.array([[1, 0.2, 3], [0, 1, 9]]), (90, 70)),
    "crop": lambda x: as_pil(x).crop((-4, 5, 50, 55)),
    "resize a box": lambda x: as_pil(x).resize((90, 90), box=(10, 5, 70, 50)),
    "transpose": lambda x: as_pil(x).transpose(PIL.Image.Transpose.TRANSVERSE),
    "fit": lambda x: PIL.ImageOps.fit(as_pil(x), (64, 64)),
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_a_datasets_own_code_has_maps(name, tmp_path):
    assert_predicts(vistx.watch(Made(tmp_path, STATEMENTS[name]), 0))


@pytest.mark.parametrize(
    ("make", "matrix"),
    [
        (lambda x: x[7:50, 11:60].astype(np.float32) / 255, [[1, 0, -11], [0, 1, -7]]),
        (lambda x: x[7:50, 11:60, ::-1] / 127.5 - 1, [[1, 0, -11], [0, 1, -7]]),
        (lambda x: x[7:50, 11:60, 1], [[1, 0, -11], [0, 1, -7]]),
        (lambda x: x[::2, ::-2], [[-0.5, 0, 40], [0, 0.5, 0]]),
    ],
)
def test_a_statement_may_move_and_convert_at_once(make, matrix, tmp_path):
    (layer,) = compose_source_maps(vistx.watch(Made(tmp_path, make), 0).stages).layers
    np.testing.assert_allclose(layer.matrix[:2], matrix)


MOSAIC = A.Compose([A.Mosaic(target_size=(110, 110), cell_shape=(70, 70), fit_mode="contain", p=1)])


def library_mosaic(first, *others):
    return MOSAIC(image=first, mosaic_metadata=[{"image": each} for each in others])["image"]


def warped_mosaic(*images):
    matrix = cv2.getRotationMatrix2D((75, 55), 10, 0.9)
    return cv2.warpAffine(mosaic(*images), matrix, (140, 100), borderValue=(114, 114, 114))


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (mosaic, 4),
        (warped_mosaic, 4),
        (library_mosaic, 4),
        (cutmix, 2),
        (lambda a, b: (0.3 * a + 0.7 * b).astype(np.uint8), 2),
    ],
)
def test_a_map_names_each_image_of_a_mix(make, count, tmp_path):
    trace = vistx.watch(Made(tmp_path, make, count), 0)
    assert {layer.source for layer in compose_source_maps(trace.stages).layers} == set(range(count))
    assert trace.mask is not None
    assert_predicts(trace)


def test_the_canvas_of_a_mosaic_is_padding(tmp_path):
    trace = vistx.watch(Made(tmp_path, mosaic, 4), 0)
    np.testing.assert_array_equal(trace.mask, (trace.output != 114).any(2))


@pytest.mark.parametrize("name", WARPS)
@pytest.mark.parametrize("wrap", [lambda step: step, hidden], ids=["known", "custom"])
def test_a_watched_step_has_the_map_of_a_direct_one(name, wrap, tmp_path):
    transform = v2.Compose([v2.ToImage(), wrap(WARPS[name])])
    watched = vistx.watch(Made(tmp_path, transform), 0, seed=4)
    direct = vistx.trace(transform, photo(0), seed=4)
    assert (watched.mask != direct.mask).float().mean() < 0.02
    numbers = np.arange(60 * 80).reshape(60, 80)
    places = [
        compose_source_maps(x.stages).layer().pull(numbers % 80, -1) for x in (watched, direct)
    ]
    assert (np.abs(places[0] - places[1]) > 1).mean() < 0.02


def flips_the_second_alone(image, target):
    return image, F.horizontal_flip(target)


@pytest.mark.parametrize(
    "step", [v2.RandomResizedCrop(50, (0.5, 1)), v2.RandomVerticalFlip(1), flips_the_second_alone]
)
def test_a_second_image_has_maps_of_its_own(step):
    trace = vistx.trace(step, F.to_image(photo(0)), target=F.to_image(photo(1)))
    assert len(trace.outputs) == 2
    for each in trace.outputs.values():
        assert_predicts(each)


def test_a_stage_is_plain_data():
    steps = v2.Compose([v2.RandomPerspective(p=1), v2.ElasticTransform()])
    trace = vistx.trace(steps, F.to_image(photo(0)))
    copy = pickle.loads(pickle.dumps(trace))
    points = np.array([[30.0, 20.0]])
    expected = compose_source_maps(trace.stages).layer().push_points(points)
    np.testing.assert_array_equal(
        compose_source_maps(copy.stages).layer().push_points(points), expected
    )

"""An input and its target image are held against each other, and free views are not."""

import random

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import PIL.ImageFilter
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import Dataset
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

import vistx
from tests.helpers import picture

COUNT = 8
WIDTH, HEIGHT = 128, 96
BICUBIC = PIL.Image.Resampling.BICUBIC


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs")
    for folder in ("sharp", "blurred", "small", "joined", "depth", "flow", "next", "other"):
        (root / folder).mkdir()
    for index in range(COUNT):
        blocks = picture(8, 11, index).resize((WIDTH, HEIGHT), PIL.Image.Resampling.NEAREST)
        sharp = PIL.Image.blend(blocks, picture(32, 43, index + 50).resize(blocks.size), 0.3)
        blurred = sharp.filter(PIL.ImageFilter.GaussianBlur(1.5))
        joined = PIL.Image.fromarray(np.hstack([sharp, sharp.filter(PIL.ImageFilter.CONTOUR)]))
        depth = np.array(blurred.convert("F")) * 20 + np.arange(HEIGHT)[:, None] * 9
        sharp.save(root / f"sharp/{index}.png")
        blurred.save(root / f"blurred/{index}.png")
        sharp.resize((WIDTH // 4, HEIGHT // 4), BICUBIC).save(root / f"small/{index}x4.png")
        joined.save(root / f"joined/{index}.png")
        PIL.Image.fromarray(depth.astype(np.uint16)).save(root / f"depth/{index}.png")
        np.save(root / f"flow/{index}.npy", np.array(blurred, np.float32)[..., :2] / 30 - 4)
        PIL.Image.fromarray(np.roll(sharp, 1, axis=1)).save(root / f"next/{index + 100}.png")
        picture(12, 16, index + 200).resize(sharp.size).save(root / f"other/{index}.png")
    return root


class Made(Dataset):
    """`make(files)` is its __getitem__."""

    def __init__(self, root, make):
        self.root, self.make = root, make

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return self.make(ItemFiles(self.root, index))


class ItemFiles:
    def __init__(self, root, index):
        self.root, self.index = root, index

    def __call__(self, folder, offset=0):
        name = {"small": "{}x4", "next": "10{}"}.get(folder, "{}")
        number = (self.index + offset) % COUNT
        return PIL.Image.open(self.root / folder / f"{name.format(number)}.png")

    def flow(self):
        return np.load(self.root / f"flow/{self.index}.npy")


def misaligned(root, make, **options):
    findings = vistx.diagnose(Made(root, make), **options)
    assert "step-failed" not in [each.code for each in findings], findings
    return [each for each in findings if each.code == "label-misaligned"], findings.coverage


def tensors(*images):
    return tuple(map(TF.to_tensor, images))


def sometimes_flipped(*images):
    return tuple(map(TF.hflip, images)) if random.random() < 0.5 else images


CROP = v1.Compose([v1.RandomCrop(64), v1.RandomHorizontalFlip(), v1.ToTensor()])
VIEW = v1.Compose([v1.RandomResizedCrop(48), v1.ColorJitter(0.4, 0.4), v1.ToTensor()])


def restoration(files, is_right):
    blurred, sharp = files("blurred"), files("sharp")
    if is_right:
        return tensors(*sometimes_flipped(blurred, sharp))
    return tensors(*sometimes_flipped(blurred), sharp)


def restoration_v2(files, is_right):
    step = v2.Compose([v2.RandomResizedCrop(64), v2.ColorJitter(0.2), v2.ToImage()])
    blurred, sharp = files("blurred"), files("sharp")
    return step(blurred, sharp) if is_right else (step(blurred), step(sharp))


def restoration_albumentations(files, is_right):
    step = A.Compose([A.RandomCrop(64, 64), A.VerticalFlip()], additional_targets={"gt": "image"})
    blurred, sharp = np.array(files("blurred")), np.array(files("sharp"))
    if is_right:
        return step(image=blurred, gt=sharp)
    return {"image": step(image=blurred)["image"], "gt": step(image=sharp)["image"]}


def super_resolution(files, is_right):
    small, sharp = np.array(files("small")), np.array(files("sharp"))
    top, left = random.randint(2, 12), random.randint(2, 20)
    scale = 4 if is_right else 1
    small = small[top : top + 12, left : left + 12]
    sharp = sharp[top * scale : top * scale + 48, left * scale : left * scale + 48]
    small, sharp = [each[::-1].transpose(1, 0, 2).copy() for each in (small, sharp)]
    return tensors(small, sharp)


def super_resolution_of_one_file(files, is_right):
    crop, whole = v1.RandomCrop(64), files("sharp")
    sharp = crop(whole)
    return *tensors(TF.resize(sharp if is_right else crop(whole), 16), sharp), files.index


def denoising(files, is_right):
    whole = files("sharp")
    clean = CROP(whole)
    source = clean if is_right else CROP(whole)
    return source + 0.05 * torch.randn_like(source), clean


def image_to_image(files, is_right):
    both = files("joined")
    a, b = both.crop((0, 0, WIDTH, HEIGHT)), both.crop((WIDTH, 0, 2 * WIDTH, HEIGHT))
    state = torch.get_rng_state()
    a = CROP(a)
    if is_right:
        torch.set_rng_state(state)
    return {"A": a, "B": CROP(b)}


def depth(files, is_right):
    image, metres = files("sharp"), np.array(files("depth"), np.float32) / 1000
    image = TF.hflip(image)
    if is_right:
        metres = metres[:, ::-1]
    return {"image": TF.to_tensor(image), "depth": cv2.resize(metres, (64, 48))[None]}


def flow(files, is_right):
    first, second, vectors = np.array(files("sharp")), np.array(files("next")), files.flow()
    first, second = first[::-1], second[::-1]
    if is_right:
        vectors = vectors[::-1] * [1.0, -1.0]
    return *tensors(first.copy(), second.copy()), torch.tensor(vectors).permute(2, 0, 1)


def stereo(files, is_right):
    left, right, disparity = files("sharp"), files("other"), np.array(files("depth"), np.float32)
    left, disparity = TF.vflip(left), disparity[::-1] / 256
    return *tensors(left, TF.vflip(right) if is_right else right), disparity


def frames(files, is_right):
    images = files("sharp"), files("next")
    if is_right:
        return list(tensors(*sometimes_flipped(*images))), 1
    return [TF.to_tensor(*sometimes_flipped(each)) for each in images], 1


def stacked_to_share_their_draws(files, is_right):
    blurred, sharp = tensors(files("blurred"), files("sharp"))
    both = v1.RandomCrop(64)(torch.cat([blurred, sharp]))
    return both[:3], both[3:] if is_right else both[3:].flip(-1)


PAIRS = [
    restoration,
    restoration_v2,
    restoration_albumentations,
    super_resolution,
    super_resolution_of_one_file,
    denoising,
    image_to_image,
    depth,
    flow,
    stereo,
    frames,
    stacked_to_share_their_draws,
]


@pytest.mark.parametrize("make", PAIRS)
def test_a_pair_that_moves_apart_is_found(root, make):
    (finding,), _ = misaligned(root, lambda files: make(files, is_right=False))
    assert finding.severity == "error"
    assert len(finding.outputs) == 2
    assert all(path in finding.message for path in finding.outputs)
    assert finding.where.startswith("test_target_images.py:")


@pytest.mark.parametrize("make", PAIRS)
def test_a_pair_that_moves_together_is_quiet_and_said_to_be_checked(root, make):
    found, coverage = misaligned(root, lambda files: make(files, is_right=True))
    assert found == []
    images = [each for each in coverage.outputs if each.role.startswith("image")]
    for target in images[1:]:
        assert f"held against {images[0].path}" in target.role
        assert target.checked == COUNT


def two_views(files):
    image = files("sharp")
    return VIEW(image), VIEW(image)


def two_views_without_colours(files):
    image = files("sharp")
    return CROP(image), CROP(image)


def large_and_small_view(files):
    image = files("sharp")
    return VIEW(image), TF.resize(VIEW(image), 24)


def weak_and_strong(files):
    image = files("sharp")
    return CROP(image), CROP(v1.RandAugment()(image))


def plain_and_augmented(files):
    return TF.to_tensor(files("sharp")), VIEW(files("sharp"))


def turned_with_its_angle(files):
    turns = random.randint(1, 3)
    image = TF.to_tensor(TF.center_crop(files("sharp"), 64))
    return image, image.rot90(turns, (1, 2)), turns


def unpaired_translation(files):
    return {"A": CROP(files("sharp")), "B": CROP(files("other"))}


def source_and_target_domain(files):
    return {"source": CROP(files("sharp")), "target": TF.to_tensor(files("blurred", offset=3))}


def triplet(files):
    return tuple(CROP(files("sharp", offset)) for offset in range(3))


def views_under_one_key(files):
    return {"input": two_views(files)}


def input_and_its_augmentation(files):
    return dict(zip(("input", "aug"), two_views(files), strict=True))


def for_two_encoders(files):
    image = files("sharp")
    whole, middle = tensors(TF.resize(image, [64, 64]), TF.center_crop(image, 48))
    return {"pixel_values": whole, "clip_input": middle}


def views_of_two_frames(files):
    return VIEW(files("sharp")), VIEW(files("next"))


@pytest.mark.parametrize(
    "make",
    [
        two_views,
        two_views_without_colours,
        large_and_small_view,
        weak_and_strong,
        plain_and_augmented,
        turned_with_its_angle,
        unpaired_translation,
        source_and_target_domain,
        triplet,
        views_under_one_key,
        input_and_its_augmentation,
        for_two_encoders,
        views_of_two_frames,
    ],
)
def test_free_views_are_quiet_and_said_to_be_free(root, make):
    found, coverage = misaligned(root, make)
    assert found == []
    assert "free" in coverage.outputs[1].role
    assert coverage.outputs[1].is_guessed


def test_roles_settle_whether_two_images_are_a_pair(root):
    found, _ = misaligned(root, two_views_without_colours, roles={1: "target"})
    assert [each.severity for each in found] == ["error"]
    found, coverage = misaligned(root, lambda files: denoising(files, False), roles={1: "view"})
    assert found == []
    assert not coverage.outputs[1].is_guessed


def test_the_step_that_moves_one_image_alone_is_named(root):
    def make(files):
        step = v1.Compose([v1.CenterCrop(80), v1.ToTensor()])
        return {"A": step(files("blurred")), "B": TF.vflip(step(files("sharp")))}

    (finding,), _ = misaligned(root, make)
    assert (finding.step, finding.outputs) == ("vflip", ('["B"]', '["A"]'))
    assert len(finding.images) == COUNT


def flipped_again(files):
    blurred, sharp = tensors(files("blurred"), files("sharp"))
    sharp = TF.vflip(sharp)
    blurred = TF.vflip(blurred)
    blurred = blurred.flip(1)  # alone
    return blurred, sharp


def flipped_before(files):
    blurred, sharp = tensors(files("blurred"), files("sharp"))
    blurred = blurred.flip(1)  # alone
    return [TF.vflip(image) for image in (blurred, sharp)]


@pytest.mark.parametrize(("make", "line"), [(flipped_again, 4), (flipped_before, 2)])
def test_of_two_flips_the_one_that_the_target_lacks_is_named(root, make, line):
    (finding,), _ = misaligned(root, make)
    assert finding.where == f"test_target_images.py:{make.__code__.co_firstlineno + line}"


@pytest.mark.parametrize("stack", [torch.cat, torch.stack])
@pytest.mark.parametrize("flipped", [0, 1])
def test_frames_that_are_stacked_are_held_against_each_other(root, stack, flipped):
    def make(files, is_right=False):
        images = list(tensors(files("sharp"), files("next")))
        images[flipped] = TF.vflip(images[flipped])
        if is_right:
            images[1 - flipped] = TF.vflip(images[1 - flipped])
        return stack(images), 0.5

    (finding,), _ = misaligned(root, make)
    assert finding.step == "vflip"
    assert finding.where.startswith("test_target_images.py:")
    found, coverage = misaligned(root, lambda files: make(files, is_right=True))
    assert found == []
    assert "held against each other" in coverage.outputs[0].role


@pytest.mark.parametrize("make", [two_views, triplet, views_of_two_frames])
def test_views_that_are_stacked_stay_free(root, make):
    assert misaligned(root, lambda files: torch.stack(make(files)))[0] == []


def valid_convolutions(files):
    return tensors(files("blurred"), TF.center_crop(files("sharp"), [HEIGHT - 12, WIDTH - 12]))


def jittered_second_frame(files):
    first = np.array(files("sharp"))[4:84, 4:84]
    second = np.array(files("next"))[7:87, 4:84]
    vectors = files.flow()[4:84, 4:84] - [0, 3]
    return *tensors(first, second), torch.tensor(vectors).permute(2, 0, 1)


@pytest.mark.parametrize("make", [valid_convolutions, jittered_second_frame])
def test_what_is_often_meant_is_a_note(root, make):
    found, _ = misaligned(root, make)
    assert [each.severity for each in found] == ["note"]


def test_a_heat_map_that_the_item_draws_is_not_held_against_the_file(root):
    def make(files):
        ys, xs = np.mgrid[:HEIGHT, :WIDTH]
        heat = np.exp(-((xs - 90.0) ** 2 + (ys - 30.0) ** 2) / 50)
        return {"image": TF.to_tensor(TF.hflip(files("sharp"))), "heatmap": heat[None]}

    assert misaligned(root, make)[0] == []


def test_a_pair_behind_a_step_that_is_not_understood_is_not_said_to_be_checked(root):
    def make(files):
        blurred, sharp = tensors(files("blurred"), files("sharp"))
        return blurred[:, torch.randperm(HEIGHT)], sharp

    found, coverage = misaligned(root, make)
    assert found == []
    assert coverage.outputs[1].checked == 0


MOVES = [
    v2.RandomCrop(60),
    v2.RandomResizedCrop(72, scale=(0.3, 0.7)),
    v2.RandomRotation((15, 60)),
    v2.RandomPerspective(0.6, p=1),
    v2.RandomHorizontalFlip(p=1),
    v2.Pad([20, 0, 0, 12]),
]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(MOVES), max_size=2, unique=True), st.sampled_from(MOVES[1:5]))
def test_any_moves_are_quiet_if_shared_and_found_if_not(root, shared, alone):
    def make(files, extra=()):
        pair = [tv_tensors.Image(files(folder)) for folder in ("blurred", "sharp")]
        for step in shared:
            pair = step(pair)
        for step in extra:
            pair[1] = step(pair[1])
        return {"input": pair[0], "gt": pair[1]}

    assert misaligned(root, make, limit=3)[0] == []
    (finding,), _ = misaligned(root, lambda files: make(files, [alone]), limit=3)
    assert finding.outputs[0] == '["gt"]'

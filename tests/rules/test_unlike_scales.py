"""Images that belong on one scale: an input and its target, and the frames of a stack."""

import PIL.ImageFilter
import pytest
import torch
from torchvision.transforms import functional as F

from tests import several_images as sets
from vistx import diagnose


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return sets.write_set(tmp_path_factory.mktemp("set"))


def unit(image):
    return F.to_tensor(image)


def unscaled(image):
    return F.pil_to_tensor(image).float()


def normalised(image):
    return F.normalize(F.to_tensor(image), sets.MEAN, sets.STD)


class Restoration(sets.Photos):
    def __init__(self, root, convert_input, convert_target, mode="RGB"):
        super().__init__(root)
        self.convert_input = convert_input
        self.convert_target = convert_target
        self.mode = mode

    def __getitem__(self, index):
        small = self.open(index, "lq").convert(self.mode)
        large = self.open(index).convert(self.mode)
        return {"lq": self.convert_input(small), "gt": self.convert_target(large)}


class Frames(sets.Photos):
    def __init__(self, root, *converters):
        super().__init__(root)
        self.converters = converters

    def __getitem__(self, index):
        frames = [convert(self.open(index + n)) for n, convert in enumerate(self.converters)]
        return torch.cat(frames), 0


def of_scale(dataset, **options):
    return [each for each in diagnose(dataset, **options) if each.code == "value-range"]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("converters", "outputs"),
    [
        ((unit, unscaled), ('["gt"]', '["lq"]')),
        ((unscaled, unit), ('["lq"]', '["gt"]')),
        ((unit, F.pil_to_tensor), ('["gt"]', '["lq"]')),
    ],
)
def test_an_input_and_its_target_on_two_scales_are_found(root, converters, outputs, mode):
    (finding,) = of_scale(Restoration(root, *converters, mode))
    assert (finding.severity, set(finding.outputs)) == ("warning", set(outputs))
    assert finding.message.startswith(f"{outputs[0]} holds")


@pytest.mark.parametrize("converters", [(unit, unit), (unscaled, unscaled), (normalised, unit)])
def test_a_pair_on_one_scale_or_with_a_normalised_input_is_left_alone(root, converters):
    assert not of_scale(Restoration(root, *converters))


@pytest.mark.parametrize("role", ["view", "measurements"])
def test_an_image_that_is_no_target_may_have_its_own_scale(root, role):
    assert not of_scale(Restoration(root, unit, unscaled), roles={"gt": role})


def test_a_matte_may_be_of_0_to_1_beside_an_image_of_0_to_255(root):
    def matte(image):
        return unit(image.convert("L").filter(PIL.ImageFilter.GaussianBlur(3)))

    assert not of_scale(Restoration(root, unscaled, matte))


def test_one_frame_of_a_stack_on_another_scale_is_found(root):
    (finding,) = of_scale(Frames(root, unscaled, unit, unscaled))
    assert "3 to 5" in finding.message


@pytest.mark.parametrize("convert", [unit, unscaled, normalised])
def test_a_stack_on_one_scale_is_left_alone(root, convert):
    assert not of_scale(Frames(root, convert, convert, convert))


def test_an_almost_black_frame_is_not_taken_for_a_scaled_one(root):
    class Fading(Frames):
        def __getitem__(self, index):
            frames, label = super().__getitem__(index)
            if index == 0:
                frames[3:] = frames[3:].clamp(max=1)
            return frames, label

    assert not of_scale(Fading(root, unscaled, unscaled))

"""Items of several images: each is checked, findings name their outputs, sound ones are quiet."""

import gc
import json
import pickle
import random

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from tests.datasets import MEAN, STD, Files
from tests.helpers import picture
from vistx import VistxError, diagnose
from vistx.cli import main
from vistx.records.stage import Stage
from vistx.rules.image.values.normalized_twice import NormalizedTwice

TO_TENSOR = v1.ToTensor()
NORMALIZE = v1.Normalize(MEAN, STD)
FIT = v1.Compose([v1.Resize((32, 32)), TO_TENSOR, NORMALIZE])


def read(path):
    return PIL.Image.open(path).convert("RGB")


def codes(findings):
    return [each.code for each in findings]


def pair(photos, spoil):
    def make(self, path):
        return {"A": FIT(read(path)), "B": spoil(FIT(read(path)))}

    return Files(photos, make)


class MultiCrop:
    """DINO's views: two large ones and several small ones."""

    def __init__(self, *end_of_local):
        jitter = [v1.RandomHorizontalFlip(), v1.ColorJitter(0.4, 0.4), TO_TENSOR, NORMALIZE]
        self.large = v1.Compose([v1.RandomResizedCrop(32, (0.4, 1)), *jitter])
        self.small = v1.Compose([v1.RandomResizedCrop(16, (0.05, 0.4)), *jitter, *end_of_local])

    def __call__(self, image):
        return [self.large(image) for _ in range(2)] + [self.small(image) for _ in range(8)]


@pytest.mark.parametrize(
    ("code", "spoil"),
    [
        ("not-finite", lambda image: image * float("nan")),
        ("normalized-twice", NORMALIZE),
        ("color-after-normalize", v1.ColorJitter(0.4)),
        ("silent-pad", v1.CenterCrop(40)),
        ("blank-result", lambda image: image * 0),
    ],
)
def test_a_mistake_in_the_second_image_is_put_on_that(photos, code, spoil):
    [finding] = [x for x in diagnose(pair(photos, spoil)) if x.code != "label-misaligned"]
    assert (finding.code, finding.outputs, len(finding.images)) == (code, ('["B"]',), 6)
    assert '["B"]' in finding.message
    assert "6 of 6" in finding.message


def test_an_item_of_one_image_names_no_output(photos):
    [finding] = diagnose(Files(photos, lambda _, path: (NORMALIZE(FIT(read(path))), 0)))
    assert finding.outputs == ()
    assert "for output" not in finding.message


@pytest.mark.parametrize("is_watched", [True, False])
def test_eight_views_with_one_mistake_get_one_finding(photos, is_watched):
    views = MultiCrop(NORMALIZE)
    if is_watched:
        [finding] = diagnose(ImageFolder(photos / "photos", views))
    else:
        [finding] = diagnose(views, photos / "photos")
    prefix = "[0]" if is_watched else ""
    assert finding.code == "normalized-twice"
    assert finding.outputs == tuple(f"{prefix}[{place}]" for place in range(2, 10))
    assert finding.indices == list(range(6))
    assert "6 more" in finding.message
    assert "6 of 6" in finding.message


def test_the_same_mistake_on_a_line_for_each_image_is_one_finding(photos):
    def make(self, path):
        first = NORMALIZE(FIT(read(path)))
        second = NORMALIZE(FIT(read(path)))
        return first, second

    [finding] = diagnose(Files(photos, make))
    line = make.__code__.co_firstlineno
    assert finding.outputs == ("[0]", "[1]")
    assert f"test_outputs.py:{line + 1} and test_outputs.py:{line + 2}" in finding.message


@settings(max_examples=12)
@given(st.lists(st.booleans(), min_size=2, max_size=6))
def test_exactly_the_spoilt_images_are_named(are_spoilt):
    images = [torch.rand(3, 20, 20) for _ in are_spoilt]
    for image, is_spoilt in zip(images, are_spoilt, strict=True):
        image[1, 2, 3] = float("nan") if is_spoilt else 0.5
    findings = diagnose([tuple(images)])
    named = {path for each in findings if each.code == "not-finite" for path in each.outputs}
    assert named == {f"[{place}]" for place, is_spoilt in enumerate(are_spoilt) if is_spoilt}


def test_a_step_before_the_views_part_is_judged_once(photos, monkeypatch):
    judged = []
    monkeypatch.setattr(NormalizedTwice, "check_step", lambda _, run, __: judged.append(run.name))

    def make(self, path):
        image = TO_TENSOR(read(path))
        return [v1.RandomCrop(20)(image) for _ in range(3)]

    diagnose(Files(photos, make), limit=1)
    assert (judged.count("ToTensor"), judged.count("RandomCrop")) == (1, 3)


def super_resolution(self, path):
    image = read(path)
    top = random.randrange(image.height - 32)
    left = random.randrange(image.width - 32)
    large = image.crop((left, top, left + 32, top + 32))
    return {"lr": TO_TENSOR(large.resize((16, 16))), "hr": TO_TENSOR(large)}


def halves(self, path):
    both = read(path).resize((65, 44))
    return {"A": TO_TENSOR(both.crop((0, 0, 32, 44))), "B": TO_TENSOR(both.crop((32, 0, 64, 44)))}


def with_patch(self, path):
    image = read(path).resize((48, 48))
    return {"image": TO_TENSOR(image), "patch": TO_TENSOR(image.crop((8, 8, 24, 24)))}


def triplet(self, path):
    return [FIT(read(each)) for each in (path, *random.sample(self.paths, 2))]


def frames(self, path):
    return {"frames": [FIT(read(path).rotate(angle)) for angle in range(4)], "label": 1}


def with_depth(self, path):
    depth = np.asarray(read(path).convert("L").resize((32, 32)), np.float32) * 40
    return {"image": FIT(read(path)), "depth": (torch.from_numpy(depth)[None] - 0.5) / 0.2}


def with_flow(self, path):
    return FIT(read(path)), FIT(read(path)), torch.zeros(2, 32, 32), torch.ones(32, 32)


def mosaic(self, path, prepare=lambda image: image):
    canvas = torch.zeros(3, 64, 64)
    others = [each for each in self.paths if each != path]
    for place, each in enumerate([path, *random.sample(others, 3)]):
        tile = TO_TENSOR(read(each).resize((32, 32)))
        if place == 2:
            tile = prepare(tile)
        top, left = (32 * number for number in divmod(place, 2))
        canvas[:, top : top + 32, left : left + 32] = tile
    return canvas, 0


def mixup(self, path, prepare=lambda image: image):
    first = FIT(read(path))
    other = prepare(FIT(read(self.paths[self.paths.index(path) - 1])))
    return 0.7 * first + 0.3 * other, 0


@pytest.mark.parametrize(
    "make",
    [super_resolution, halves, with_patch, triplet, frames, with_depth, with_flow, mosaic, mixup],
)
def test_sound_items_of_several_images_are_quiet(photos, make):
    assert diagnose(DataLoader(Files(photos, make), 2)) == []


def test_free_views_of_different_sizes_are_quiet(photos):
    loader = DataLoader(ImageFolder(photos / "photos", MultiCrop()), 2)
    assert diagnose(loader, model=nn.Conv2d(3, 2, 3)) == []


def test_a_black_frame_of_a_clip_is_not_taken_for_a_wrong_scale(photos):
    def make(self, path):
        black = PIL.Image.new("RGB", (32, 32), (1, 1, 1))
        first = TO_TENSOR(read(path).resize((32, 32)))
        middle = TO_TENSOR(black)
        return NORMALIZE(torch.stack([first, middle, first]))

    assert "value-range" not in codes(diagnose(Files(photos, make)))


def test_five_crops_together_keep_the_image(photos):
    assert diagnose(v1.FiveCrop(32), photos / "photos") == []


@pytest.mark.parametrize(
    ("make", "code", "prepare"),
    [
        (mixup, "normalized-twice", NORMALIZE),
        (mosaic, "value-range", lambda tile: NORMALIZE(tile * 255)),
        (mosaic, "not-finite", lambda tile: (tile - 0.25).log()),
    ],
)
def test_a_mistake_in_an_image_that_is_mixed_in(photos, make, code, prepare):
    [finding] = diagnose(Files(photos, lambda self, path: make(self, path, prepare)))
    assert finding.code == code
    assert "mixed" in finding.message


@pytest.mark.parametrize("make", [triplet, mosaic])
def test_a_file_that_many_items_load_wrongly_is_named_once(photos, make):
    exif = PIL.Image.Exif()
    exif[274] = 6
    picture(9, 9).resize((60, 50)).save(photos / "photos/a/turned.jpg", exif=exif)
    [finding] = diagnose(Files(photos, make))
    assert (finding.code, finding.images) == ("exif-ignored", ["turned.jpg"])


def test_a_target_file_that_is_clipped_is_named(photos):
    values = np.arange(0, 3072 * 8, 8, np.uint16).reshape(48, 64)
    cv2.imwrite(str(photos / "deep.png"), values)

    def make(self, path):
        return FIT(read(path)), FIT(read(photos / "deep.png"))

    [finding] = diagnose(Files(photos, make))
    assert (finding.code, finding.outputs) == ("depth-clipped", ("[1]",))
    assert finding.images == ["deep.png"]


@pytest.mark.parametrize(("rows", "severity"), [(4, "note"), (32, "warning")])
def test_nan_in_depth_matters_less_than_in_an_image(photos, rows, severity):
    def make(self, path):
        item = with_depth(self, path)
        item["depth"][:, :rows] = float("nan")
        return item

    [finding] = diagnose(Files(photos, make))
    assert (finding.code, finding.severity) == ("not-finite", severity)
    assert finding.outputs == ('["depth"]',)


@pytest.mark.parametrize(
    ("code", "second"),
    [
        ("sizes-differ", lambda path: TO_TENSOR(read(path))),
        ("step-failed", lambda path: read(path).resize((32, 32))),
    ],
)
def test_a_second_image_that_cannot_be_stacked_gets_one_finding(photos, code, second):
    dataset = Files(photos, lambda _, path: {"image": FIT(read(path)), "target": second(path)})
    [finding] = diagnose(DataLoader(dataset, 2))
    assert (finding.code, finding.severity, finding.outputs) == (code, "error", ('["target"]',))


def test_sizes_that_differ_in_both_images_are_one_finding(photos):
    dataset = Files(photos, lambda _, path: (TO_TENSOR(read(path)), TO_TENSOR(read(path))))
    [finding] = diagnose(dataset)
    assert (finding.code, finding.outputs) == ("sizes-differ", ("[0]", "[1]"))


def test_an_edit_is_not_offered_if_it_would_spoil_a_sound_image(photos):
    def dataset(first, second):
        def make(self, path):
            image = TO_TENSOR(read(path).resize((32, 32)))
            one = first(image)
            other = second(image)
            return self.transform(one), self.transform(other)

        return Files(photos, make, transform=v1.Compose([NORMALIZE]))

    def centred(image):
        return (image - 0.5) / 0.25

    assert diagnose(dataset(centred, centred))[0].fixed
    assert diagnose(dataset(centred, torch.clone))[0].fixed is None
    assert diagnose(dataset(torch.clone, centred))[0].fixed is None


def test_the_model_is_held_against_the_image_that_it_can_take(photos):
    def make(self, path):
        image = read(path).resize((32, 32))
        return {"colour": TO_TENSOR(image), "grey": TO_TENSOR(image.convert("L"))}

    loader = DataLoader(Files(photos, make), 2)
    assert diagnose(loader, model=nn.Conv2d(1, 3, 3)) == []
    assert diagnose(loader, model=nn.Conv2d(3, 1, 3)) == []
    assert codes(diagnose(loader, model=nn.Conv2d(4, 1, 3))) == ["not-checked"]
    [finding] = diagnose(loader, model=nn.Conv2d(5, 1, 3))
    assert (finding.code, finding.outputs) == ("channel-mismatch", ('["colour"]',))


def test_a_target_of_another_size_is_not_held_against_the_model(photos):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 2))
    assert diagnose(Files(photos, super_resolution), model=model) == []


def test_depth_is_not_taken_for_the_input_of_a_model_of_one_channel(photos):
    findings = diagnose(Files(photos, with_depth), model=nn.Conv2d(1, 1, 3))
    assert codes(findings) == ["channel-mismatch"]


@pytest.mark.usefixtures("eager_workers")
def test_workers_name_the_same_outputs(photos):
    dataset = ImageFolder(photos / "photos", MultiCrop(NORMALIZE))
    alone = diagnose(dataset)
    shared = diagnose(dataset, workers=2)
    assert (shared, shared.coverage) == (alone, alone.coverage)
    assert pickle.loads(pickle.dumps(alone.coverage)) == alone.coverage


class Mixed(Dataset):
    """Items with an output of each kind."""

    def __init__(self):
        mask = torch.zeros(32, 32, dtype=torch.long)
        mask[8:20, 8:20] = 2
        self.item = {
            "image": torch.rand(3, 32, 32),
            "second": torch.rand(3, 32, 32) / 0,
            "mask": mask,
            "boxes": torch.tensor([[8.0, 8, 20, 20]]),
            "<b>\x1b": "text",
        }

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.item


def test_coverage_lists_every_output(photos):
    coverage = diagnose(Files(photos, with_flow)).coverage
    listed = [
        (each.path, each.role.split()[0].strip(","), each.checked) for each in coverage.outputs
    ]
    assert listed == [
        ("[0]", "image", 6),
        ("[1]", "image", 6),
        ("[2]", "image", 6),
        ("[3]", "other", 0),
    ]
    assert str(coverage).endswith("; 1 of 4 outputs not checked")
    assert "--role '[1]=ROLE'" in repr(coverage)

    settled = diagnose(
        Files(photos, with_flow), roles={1: "view", "[2]": "other", 3: "other"}
    ).coverage
    assert [each.checked for each in settled.outputs] == [6, 6, 0, 0]
    assert "--role" not in repr(settled)


def test_views_share_a_line_and_a_class_is_checked_only_with_a_classifier(photos):
    dataset = ImageFolder(photos / "photos", MultiCrop())
    _, views, label = repr(diagnose(dataset)).splitlines()[1:4]
    assert views.split(maxsplit=4)[1:4] == ["[0][1]", "to", "[0][9]"]
    assert "not checked" in label
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert "not checked" not in repr(diagnose(dataset, model=model))


def test_a_second_table_of_boxes_is_not_passed_for_checked():
    boxes = torch.tensor([[2.0, 2, 9, 9]])
    item = {"image": torch.rand(3, 32, 32), "boxes": boxes, "gt_boxes": boxes * 0}
    assert [each.checked for each in diagnose([item]).coverage.outputs] == [1, 1, 0]


def test_items_with_keys_of_their_own_do_not_grow_the_coverage(monkeypatch):
    monkeypatch.setattr("vistx.rules.engine.outputs._MAX_PATHS", 5)
    items = [{"image": torch.rand(3, 8, 8), f"note {index}": "text"} for index in range(20)]
    outputs = diagnose(items).coverage.outputs
    assert (len(outputs), sum(each.items for each in outputs)) == (6, 40)


def test_the_commands_name_the_outputs(capsys, tmp_path):
    arguments = ["--dataset", f"{__name__}:Mixed", "--workers", "0"]
    assert main(["check", *arguments, "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert [each["outputs"] for each in printed["findings"]] == [['["second"]']]
    assert [each["checked"] for each in printed["coverage"]["outputs"]] == [3, 3, 3, 3, 0]

    main(["check", *arguments])
    text = capsys.readouterr().out
    assert "not checked: no rule judges it" in text
    assert all(f'  ["{key}"]' in text for key in ("image", "second", "mask", "boxes"))
    assert "\x1b" not in text

    main(["report", *arguments, "-o", str(tmp_path / "report.html")])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;" in page
    assert "no rule judges it" in page


def test_the_data_may_stand_alone_or_second(photos):
    dataset = pair(photos, NORMALIZE)
    assert diagnose(dataset) == diagnose(None, dataset) == diagnose(images=dataset) != []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "got nothing"),
        ((FIT,), "got only a Compose"),
        ((nn.Sequential(NORMALIZE),), "got only a Sequential"),
        (({"train": FIT},), "got only a dict"),
        (([picture(8, 8)], nn.Identity()), "model=model"),
    ],
)
def test_a_call_without_data_says_how_to_give_it(arguments, message):
    with pytest.raises(VistxError, match=message):
        diagnose(*arguments)


def live_stage_count():
    return sum(type(each) is Stage for each in gc.get_objects())


@pytest.mark.parametrize("make", [triplet, mosaic, with_flow])
def test_the_pixels_of_an_item_are_freed_without_the_garbage_collector(photos, make):
    dataset = Files(photos, make)
    gc.collect()
    before = live_stage_count()
    gc.disable()
    try:
        diagnose(dataset)
        assert live_stage_count() <= before
    finally:
        gc.enable()

"""Boxes that a dataset parses from what it holds in memory, and then moves by hand."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from torch.utils.data import Dataset

import vistx
from tests.helpers import picture

SIDE = 200


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    """The boxes of each file, as corners and a class."""
    root = tmp_path_factory.mktemp("held")
    generator = np.random.default_rng(0)
    boxes = {}
    for number in range(6):
        file = str(root / f"photo_{number}.png")
        picture(30, 40, number).resize((240, 180), PIL.Image.Resampling.BICUBIC).save(file)
        corners = generator.integers(10, 110, (4, 2))
        sides = generator.integers(25, 65, (4, 2))
        boxes[file] = np.column_stack([corners, corners + sides, range(4)]).tolist()
    return boxes


@dataclass
class Record:
    file: str
    boxes: list


def as_lines(truth):
    lines = []
    for file, boxes in truth.items():
        lines.append(" ".join([file, *(",".join(map(str, box)) for box in boxes)]) + "\n")
    return lines


def from_lines(lines, index):
    file, *boxes = lines[index].split()
    return file, [[int(number) for number in box.split(",")] for box in boxes]


def as_table(truth):
    pandas = pytest.importorskip("pandas")
    return pandas.DataFrame([[file, *box] for file, boxes in truth.items() for box in boxes])


def from_table(table, index):
    file = table[0].unique()[index]
    return file, table[table[0] == file].iloc[:, 1:].to_numpy()


STORES = {
    "lines": (as_lines, from_lines),
    "array of lines": (lambda truth: np.array(as_lines(truth)), from_lines),
    "JSON lines": (
        lambda truth: [json.dumps({"file": x, "boxes": y}) for x, y in truth.items()],
        lambda lines, index: tuple(json.loads(lines[index]).values()),
    ),
    "dataclasses": (
        lambda truth: [Record(*pair) for pair in truth.items()],
        lambda records, index: (records[index].file, records[index].boxes),
    ),
    "table": (as_table, from_table),
}


class Held(Dataset):
    def __init__(self, truth, store, tiles=1, fault=""):
        write, self.read = STORES[store]
        self.annotations = write(truth)
        self.count = len(truth)
        self.tiles = tiles
        self.fault = fault

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        canvas = PIL.Image.new("RGB", (SIDE * self.tiles, SIDE), "grey")
        tables = []
        for place in range(self.tiles):
            file, rows = self.read(self.annotations, (index + place) % len(self))
            boxes = np.array(rows, np.float32)
            image = PIL.Image.open(Path(file)).resize((160, 120))
            boxes[:, :4] *= 2 / 3
            image = image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT)
            if self.fault != "flip":
                boxes[:, [0, 2]] = 160 - boxes[:, [2, 0]]
            left = place * SIDE + random.randint(25, 40)
            top = random.randint(20, 70)
            canvas.paste(image, (left, top))
            boxes[:, [1, 3]] += top
            if self.fault != "offset":
                boxes[:, [0, 2]] += left
            tables.append(boxes)
        return np.array(canvas), np.vstack(tables)


def warnings_of(findings):
    return [each for each in findings if each.severity != "note"]


@pytest.mark.parametrize("tiles", [1, 2])
@pytest.mark.parametrize("store", STORES)
def test_boxes_are_followed_from_what_the_dataset_holds(truth, store, tiles):
    sound = vistx.diagnose(Held(truth, store, tiles))
    assert warnings_of(sound) == []
    assert sound.coverage.labels_followed == len(truth)
    (found,) = warnings_of(vistx.diagnose(Held(truth, store, tiles, "flip")))
    assert (found.code, found.step) == ("label-misaligned", "transpose")


@pytest.mark.parametrize("tiles", [1, 2])
def test_half_of_an_offset_is_put_down_to_the_paste(truth, tiles):
    (found,) = warnings_of(vistx.diagnose(Held(truth, "lines", tiles, "offset")))
    assert (found.code, found.step) == ("label-misaligned", "paste")

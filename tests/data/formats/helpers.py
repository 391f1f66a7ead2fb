"""The helpers that the tests of several annotation formats share."""

import numpy as np
import PIL.Image

from tests import labelled
from tests.helpers import picture
from tests.labelled import CLASSES, SCENES, write
from vistx import load_annotated

EXPECTED = [[(CLASSES[x], [*box]) for x, box in objects] for _, objects in SCENES.values()]


def objects_of(dataset):
    return [
        [
            (dataset.classes[label], box)
            for label, box in zip(x["labels"], x["boxes"].round().tolist(), strict=True)
        ]
        for _, x in dataset
    ]


IDS = np.repeat(np.repeat(np.array([[0, 1], [2, 0]], np.uint8), 4, 0), 4, 1)

COLORS = np.array([(200, 10, 30), (0, 0, 0), (30, 10, 200)], np.uint8)

TABLE = "name,r,g,b\nsky,200,10,30\nvoid,0,0,0\nsea,30,10,200\n"


def write_mask_set(root, masks):
    for number, mask in enumerate(masks):
        write(root / f"images/{number}.png", picture(8, 8))
        write(root / f"masks/{number}.png", mask)
    return root


def ids_of(root):
    return [target["segmentation"].numpy() for _, target in load_annotated(root)]


def with_palette(ids, colors):
    image = PIL.Image.fromarray(ids)
    image.putpalette(np.array(colors, np.uint8).tobytes())
    return image


def write_crowd_and_keypoints(root):
    """The first image has a person at x from 8 to 24, and a crowd from 40 to 72."""
    document = labelled.coco_document()
    document["annotations"][0]["keypoints"] = [10, 6, 2, 20, 18, 1]
    document["annotations"][1] |= {"iscrowd": 1, "keypoints": [[42, 12, 2], [70, 30, 2]]}
    return labelled.write_coco(root, document)


FOLDERS = [
    "fold1/train/images",
    "fold1/val/images",
    "fold2/train/images",
    "fold2/val/images",
    "train/images",
    "images/train",
    "images/train/night",
    "images/train_old",
    "images/val",
]


def write_yolo_folders(root, folders, stems=("1",)):
    """Each image's one box has the number of its folder as its class."""
    for number, folder in enumerate(folders):
        labels = "labels".join(folder.rsplit("images", 1))
        for stem in stems:
            write(root / folder / f"{stem}.png", picture(8, 8))
            write(root / labels / f"{stem}.txt", f"{number} .5 .5 .5 .5\n")
    return root


def assert_names(message, *values):
    """Assert that a message has each of these values in it."""
    for value in values:
        assert value in message

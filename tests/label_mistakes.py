"""Datasets in five styles, each sound or with one planted mistake. The benchmark uses them too.

A twin is `Planted(root, style, "")` of the same task, and differs in that one thing.
"""

import json
import random
from pathlib import Path

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
from torch.utils.data import Dataset
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

SIZE, PAD = (96, 128), 8
STYLES = ("v2", "albumentations", "paired", "functional", "numpy")
# mistake: its task, and the code that names it
MISTAKES = {
    "own flip": ("masks", "label-misaligned"),
    "image reversed": ("masks", "label-misaligned"),
    "sideways": ("masks", "label-misaligned"),
    "not resized": ("masks", "label-size"),
    "wrong files": ("masks", "pair-mismatch"),
    "bilinear": ("masks", "mask-interpolated"),
    "to tensor": ("masks", "mask-rescaled"),
    "0 and 255": ("masks", "mask-values"),
    "jpeg": ("masks", "mask-values"),
    "palette": ("masks", "mask-values"),
    "fill 0": ("masks", "mask-fill"),
    "from 1": ("masks", "class-range"),
    "boxes stay": ("boxes", "label-misaligned"),
    "boxes not flipped": ("boxes", "label-misaligned"),
    "wrong format": ("boxes", "box-format"),
    "past the edge": ("boxes", "box-outside"),
    "no area": ("boxes", "box-invalid"),
    "labels not dropped": ("boxes", "box-invalid"),
    "not swapped": ("keypoints", "keypoints-not-swapped"),
}
_IMPOSSIBLE = {
    "v2": ("past the edge",),  # its steps clamp
    "albumentations": ("not resized",),  # it raises
    "paired": ("wrong format",),  # nothing is declared
    "functional": ("wrong format",),
    "numpy": ("wrong format",),
}
CASES = [(x, name) for name in MISTAKES for x in STYLES if name not in _IMPOSSIBLE[x]]
CLASSES = 5


def write_set(root, pairs):
    """From (image, (H, W) of classes) pairs, with their classes folded into a few."""
    colors = np.random.default_rng(0).integers(60, 256, 768, np.uint8).tobytes()
    for number, (image, ids) in enumerate(pairs):
        ids = np.asarray(ids)
        regions = [np.argwhere(ids == x) for x in np.unique(ids) if x and (ids == x).mean() > 0.002]
        boxes = [[*x.min(0)[::-1].tolist(), *(x.max(0)[::-1] + 1).tolist()] for x in regions]
        ids = np.where(ids, (ids - 1) % (CLASSES - 1) + 1, 0).astype(np.uint8)
        ids[:4, :4] = 255
        (palette := PIL.Image.fromarray(ids)).putpalette(colors)
        binary = PIL.Image.fromarray(np.uint8(255) * (ids == np.bincount(ids[ids > 0]).argmax()))
        (exif := PIL.Image.Exif())[0x0112] = 6
        files = {
            "images/{}.jpg": (image, {"quality": 92}),
            "turned/{}.jpg": (image.rotate(90, expand=True), {"exif": exif, "quality": 92}),
            "masks/{}_mask.png": (palette, {}),
            "binary/{}_mask.png": (binary, {}),
            "jpeg/{}_mask.jpg": (binary, {}),
        }
        for pattern, (picture, options) in files.items():
            (path := Path(root, pattern.format(number))).parent.mkdir(parents=True, exist_ok=True)
            picture.save(path, **options)
        Path(root, f"images/{number}.json").write_text(json.dumps(boxes))
    return Path(root)


def model():
    return torch.nn.Conv2d(3, CLASSES, 1)


def plant(root, style, mistake, *, is_sound=False):
    """The dataset, and the model if the mistake takes one."""
    kind = {"masks": Masks, "boxes": Boxes, "keypoints": Boxes}[MISTAKES[mistake][0]]
    return kind(root, style, mistake, is_sound), model() if mistake == "from 1" else None


class Planted(Dataset):
    def __init__(self, root, style, mistake, is_sound):
        self.root, self.style, self.topic = root, style, mistake
        self.mistake = "" if is_sound else mistake
        self.count = len(list(root.glob("images/*.jpg")))
        self.transform = self.pipeline()

    def __len__(self):
        return self.count

    def has(self, *mistakes):
        return self.mistake in mistakes

    def image(self, index):
        if self.topic != "sideways":
            return PIL.Image.open(self.root / f"images/{index}.jpg").convert("RGB")
        image = PIL.Image.open(self.root / f"turned/{index}.jpg")
        return image.convert("RGB") if self.mistake else PIL.ImageOps.exif_transpose(image)


class Paired:
    def __init__(self, *steps):
        self.transforms = steps

    def __call__(self, image, target):
        for step in self.transforms:
            image, target = step(image, target)
        return image, target


class ResizeBoth:
    def __init__(self, owner):
        self.has = owner.has

    def __call__(self, image, mask):
        mode = v1.InterpolationMode("bilinear" if self.has("bilinear") else "nearest")
        return TF.resize(image, SIZE), mask if self.has("not resized") else TF.resize(
            mask, SIZE, mode
        )


class FlipBoth(ResizeBoth):
    def __call__(self, image, mask):
        is_flipped = random.random() < 0.5
        image = TF.hflip(image) if is_flipped else image
        is_flipped = random.random() < 0.5 if self.has("own flip") else is_flipped
        return image, TF.hflip(mask) if is_flipped and not self.has("image reversed") else mask


class PadBoth(ResizeBoth):
    def __call__(self, image, mask):
        return TF.pad(image, PAD), TF.pad(mask, PAD, 0 if self.has("fill 0") else 255)


class Masks(Planted):
    def __init__(self, root, style, mistake, is_sound):
        self.pads = mistake == "fill 0"
        super().__init__(root, style, mistake, is_sound)

    def pipeline(self):
        fill = 0 if self.has("fill 0") else 255
        if self.style == "v2":
            steps = [v2.Resize(SIZE), v2.RandomHorizontalFlip()]
            return v2.Compose(
                steps + [v2.Pad(PAD, {tv_tensors.Mask: fill, "others": 0})] * self.pads
            )
        if self.style == "albumentations":
            steps = [
                A.Resize(*SIZE, mask_interpolation=int(self.has("bilinear"))),
                A.HorizontalFlip(),
            ]
            return A.Compose(
                steps + [A.Pad(PAD, fill_mask=fill)] * self.pads, is_check_shapes=False
            )
        steps = [ResizeBoth(self), FlipBoth(self), *[PadBoth(self)] * self.pads]
        return Paired(*steps) if self.style == "paired" else None

    def mask(self, index):
        index = (index + 1) % self.count if self.has("wrong files") else index
        if self.topic in ("0 and 255", "jpeg"):
            name = f"jpeg/{index}_mask.jpg" if self.has("jpeg") else f"binary/{index}_mask.png"
            ids = np.array(PIL.Image.open(self.root / name))
            return ids if self.mistake else (ids > 127).astype(np.uint8)
        mask = PIL.Image.open(self.root / f"masks/{index}_mask.png")
        ids = np.array(mask.convert("L") if self.has("palette") else mask)
        return np.where(ids == 255, ids, ids + 1) if self.has("from 1") else ids

    def __getitem__(self, index):
        image, mask = getattr(self, self.style)(self.image(index), self.mask(index))
        if self.has("to tensor"):
            return TF.to_tensor(image), TF.to_tensor(np.array(mask)).long()[0]
        return TF.to_tensor(image), torch.as_tensor(np.array(mask), dtype=torch.long)

    def v2(self, image, ids):
        mask = PIL.Image.fromarray(ids) if self.has("bilinear") else tv_tensors.Mask(ids)
        if self.has("own flip", "not resized", "sideways"):
            return self.transform(image), mask if self.has("not resized") else self.transform(mask)
        image, mask = self.transform(image, mask)
        return PIL.ImageOps.mirror(image) if self.has("image reversed") else image, mask

    def albumentations(self, image, ids):
        made = self.transform(image=np.array(image), mask=ids)
        mask = (
            self.transform(image=np.array(image), mask=ids)["mask"]
            if self.has("own flip")
            else made["mask"]
        )
        return made["image"][:, ::-1].copy() if self.has("image reversed") else made["image"], mask

    def paired(self, image, ids):
        return self.transform(image, PIL.Image.fromarray(ids))

    def functional(self, image, ids):
        image, mask = image.resize(SIZE[::-1]), PIL.Image.fromarray(ids)
        if not self.has("not resized"):
            mask = mask.resize(SIZE[::-1], 2 if self.has("bilinear") else 0)
        if is_flipped := torch.rand(1) < 0.5:
            image = TF.hflip(image)
        if (torch.rand(1) < 0.5 if self.has("own flip") else is_flipped) and not self.has(
            "image reversed"
        ):
            mask = TF.hflip(mask)
        if self.pads:
            image, mask = TF.pad(image, PAD), TF.pad(mask, PAD, 0 if self.has("fill 0") else 255)
        return image, mask

    def numpy(self, image, mask):
        image = cv2.resize(np.array(image), SIZE[::-1])
        if not self.has("not resized"):
            mask = cv2.resize(mask, SIZE[::-1], interpolation=int(self.has("bilinear")))
        if is_flipped := np.random.rand() < 0.5:
            image = image[:, ::-1]
        if (np.random.rand() < 0.5 if self.has("own flip") else is_flipped) and not self.has(
            "image reversed"
        ):
            mask = mask[:, ::-1]
        if self.pads:
            image = np.pad(image, ((PAD, PAD), (PAD, PAD), (0, 0)))
            mask = np.pad(mask, PAD, constant_values=0 if self.has("fill 0") else 255)
        return image.copy(), mask.copy()


def resized(boxes, points, width, height):
    zoom = np.divide(SIZE[::-1], (width, height))
    return boxes * np.tile(zoom, 2), points * zoom


class ResizeBoxes(ResizeBoth):
    def __call__(self, image, target):
        boxes, points = resized(target["boxes"], target["keypoints"], *image.size)
        moved = {"boxes": target["boxes"] if self.has("boxes stay") else boxes, "keypoints": points}
        return TF.resize(image, SIZE), target | moved


class FlipBoxes(ResizeBoth):
    def __call__(self, image, target):
        if random.random() < 0.5:
            return image, target
        boxes, points = mirrored(self, target["boxes"], target["keypoints"])
        return TF.hflip(image), target | {"boxes": boxes, "keypoints": points}


def mirrored(owner, boxes, points):
    if not owner.has("boxes not flipped", "boxes stay"):
        boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (SIZE[1], 0, SIZE[1], 0)
    points = points * (-1, 1) + (SIZE[1], 0)
    return boxes, points if owner.has("not swapped") else points[:, ::-1]


class Boxes(Planted):
    keypoint_names = ("left_end", "right_end")

    def pipeline(self):
        # The libraries cannot swap keypoints, so a sound dataset of theirs does not mirror any.
        chance = 0 if self.topic == "not swapped" and not self.mistake else 0.5
        chance = 0 if self.topic == "boxes not flipped" else chance
        if self.style == "v2":
            return v2.Compose([v2.Resize(SIZE), v2.RandomHorizontalFlip(chance)])
        if self.style == "albumentations":
            form = A.BboxParams("coco" if self.has("wrong format") else "pascal_voc", ["labels"])
            points = A.KeypointParams("xy", remove_invisible=False)
            return A.Compose([A.Resize(*SIZE), A.HorizontalFlip(p=chance)], form, points)
        return Paired(ResizeBoxes(self), FlipBoxes(self)) if self.style == "paired" else None

    def __getitem__(self, index):
        image = self.image(index)
        boxes = np.array(json.loads((self.root / f"images/{index}.json").read_text()), float)
        middles = (boxes[:, 1] + boxes[:, 3]) / 2
        ends = [np.c_[boxes[:, [0, 2]] @ (1 - x, x), middles] for x in (0.1, 0.9)]
        if self.has("past the edge"):
            boxes[0, 2] = image.width * 1.003
        if self.has("no area"):
            boxes[0, 2] = boxes[0, 0]
        labels = np.arange(len(boxes)) % CLASSES
        image, boxes, points = getattr(self, self.style)(image, boxes, np.stack(ends, 1), labels)
        target = {"boxes": boxes if torch.is_tensor(boxes) else torch.tensor(boxes.copy())}
        if self.topic == "not swapped":
            target["keypoints"] = points if torch.is_tensor(points) else torch.tensor(points.copy())
        if self.topic == "labels not dropped":
            target["boxes"], labels = target["boxes"][1:], labels if self.mistake else labels[1:]
        return TF.to_tensor(image), target | {"labels": torch.tensor(labels)}

    def v2(self, image, boxes, points, labels):
        form, size = "XYWH" if self.has("wrong format") else "XYXY", image.size[::-1]
        boxes = tv_tensors.BoundingBoxes(boxes, format=form, canvas_size=size)
        points = tv_tensors.KeyPoints(points, canvas_size=size)
        if self.has("boxes stay"):
            return self.transform(image), boxes, points
        image, boxes, points = self.transform(image, boxes, points)
        return TF.hflip(image) if self.has("boxes not flipped") else image, boxes, points

    def albumentations(self, image, boxes, points, labels):
        made = self.transform(
            image=np.array(image), bboxes=boxes, labels=labels, keypoints=points.reshape(-1, 2)
        )
        image = made["image"][:, ::-1].copy() if self.has("boxes not flipped") else made["image"]
        moved = boxes if self.has("boxes stay") else np.array(made["bboxes"])
        return image, moved, np.array(made["keypoints"]).reshape(-1, 2, 2)

    def paired(self, image, boxes, points, labels):
        image, target = self.transform(image, {"boxes": boxes, "keypoints": points})
        return image, target["boxes"], target["keypoints"]

    def functional(self, image, boxes, points, labels):
        scaled, points = resized(boxes, points, *image.size)
        image, boxes = TF.resize(image, SIZE), boxes if self.has("boxes stay") else scaled
        if torch.rand(1) < 0.5:
            image, (boxes, points) = TF.hflip(image), mirrored(self, boxes, points)
        return image, boxes, points

    def numpy(self, image, boxes, points, labels):
        scaled, points = resized(boxes, points, *image.size)
        image = cv2.resize(np.array(image), SIZE[::-1])
        boxes = boxes if self.has("boxes stay") else scaled
        if np.random.rand() < 0.5:
            image = image[:, ::-1].copy()
            boxes, points = mirrored(self, boxes, points)
        return image, boxes, points

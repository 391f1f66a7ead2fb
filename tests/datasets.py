"""Datasets in the styles that people write, over made-up photos."""

import random
from pathlib import Path

import albumentations as A
import cv2
import numpy as np
import PIL.Image
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as TF
from torchvision.transforms import v2

from tests.helpers import picture

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def write_photos(root, count=6):
    """With a label mask for each. No pixel is black, so black is padding."""
    for index in range(count):
        size = 60 + 7 * index, 50 + 3 * index
        photo = picture(9, 9, index).point(lambda value: 40 + value * 0.8).resize(size, 2)
        for folder, image in (
            ("photos/a", photo),
            ("masks", photo.convert("L").point([1] * 128 + [2] * 128)),
        ):
            (root / folder).mkdir(parents=True, exist_ok=True)
            image.save(root / folder / f"{index}.png")
    return root


class Files(Dataset):
    """`make(self, path)` is its __getitem__."""

    def __init__(self, root, make, **attributes):
        self.paths, self.make = sorted(map(str, Path(root).glob("photos/a/*"))), make
        vars(self).update(attributes)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.make(self, self.paths[index])


def mask_of(path):
    return PIL.Image.open(path.replace("photos/a", "masks"))


def with_transform(root, *steps):
    def make(self, path):
        return self.transform(PIL.Image.open(path).convert("RGB")), 0

    return Files(root, make, transform=v1.Compose(steps))


def with_albumentations(root, *steps, **options):
    def make(self, path):
        image = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)
        boxes = {"bboxes": [[0.5, 0.5, 0.3, 0.3]], "labels": [1]} if options else {}
        made = self.augmentation(image=image, mask=np.array(mask_of(path)), **boxes)
        return made["image"], made["mask"]

    return Files(root, make, augmentation=A.Compose(list(steps), **options))


def image_folder(root):
    steps = [v1.RandomRotation(20), v1.CenterCrop(48), v1.ToTensor(), v1.Normalize(MEAN, STD)]
    return ImageFolder(root / "photos", v1.Compose(steps))


def opencv(root):
    fit = [A.LongestMaxSize(64), A.PadIfNeeded(64, 64), A.HorizontalFlip()]
    return with_albumentations(root, *fit, A.Normalize(), A.ToTensorV2())


def detection(root):
    def make(self, path):
        image = tv_tensors.Image(PIL.Image.open(path))
        boxes = tv_tensors.BoundingBoxes(
            [[5, 5, 40, 40]], format="XYXY", canvas_size=image.shape[1:]
        )
        return self.transforms(image, {"boxes": boxes, "labels": torch.tensor([1])})

    steps = [
        v2.RandomZoomOut(side_range=(1.1, 1.3), p=1),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
    ]
    steps += [v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)]
    return Files(root, make, transforms=v2.Compose(steps))


class PairCompose:
    def __init__(self, *steps):
        self.steps = steps

    def __call__(self, image, mask):
        for step in self.steps:
            image, mask = step(image, mask)
        return image, mask


class PadAndCrop:
    def __call__(self, image, mask):
        mask, image = TF.pad(mask, 6, fill=255), TF.pad(image, 6)
        box = v1.RandomCrop.get_params(image, (48, 48))
        return TF.crop(image, *box), TF.crop(mask, *box)


class Flip:
    def __call__(self, image, mask):
        return (TF.hflip(image), TF.hflip(mask)) if random.random() < 0.5 else (image, mask)


class ToTensors:
    def __call__(self, image, mask):
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
        return pixels, torch.as_tensor(np.array(mask), dtype=torch.int64)


def segmentation(root):
    def make(self, path):
        return self.joint(PIL.Image.open(path), mask_of(path))

    return Files(root, make, joint=PairCompose(PadAndCrop(), Flip(), ToTensors()))


def pad_lines(items):
    batch = torch.zeros(len(items), 1, 24, max(image.shape[-1] for image, _ in items))
    for slot, (image, _) in zip(batch, items, strict=True):
        slot[..., : image.shape[-1]] = image
    return batch, [text for _, text in items]


def text_lines(root):
    def make(self, path):
        image = PIL.Image.open(path).convert("L")
        image = image.resize((image.width, 24))
        return {"image": TF.to_tensor(image), "text": Path(path).stem}.values()

    lines = Files(root, lambda self, path: tuple(make(self, path)))
    return DataLoader(lines, 3, collate_fn=pad_lines)


def hugging_face(root):
    import datasets
    import transformers

    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})

    def transform(batch):
        batch["pixel_values"] = processor(batch["image"], return_tensors="pt")["pixel_values"]
        return batch

    table = datasets.Dataset.from_dict({"image": Files(root, None).paths})
    return table.cast_column("image", datasets.Image()).with_transform(transform)


class Stream(IterableDataset):
    def __init__(self, root):
        self.paths = Files(root, None).paths

    def __iter__(self):
        while True:
            for path in self.paths:
                yield TF.to_tensor(TF.center_crop(PIL.Image.open(path), [40, 40])), 0


STYLES = (image_folder, opencv, detection, segmentation, text_lines, hugging_face, Stream)

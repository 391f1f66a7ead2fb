"""Time `diagnose` beside a bare DataLoader pass over the same files, with as many workers.

python -m benchmarks.check [FOLDER] [--count 2000] [--turns 3] [--only WORD]
"""

import argparse
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

import albumentations as A
import cv2
import PIL.Image
from timm.data import create_transform
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as TF

from benchmarks.large_folder import write_folder
from tests.helpers import picture
from vistx import diagnose
from vistx.pipelines.presets import PRESETS

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
END = [v1.ToTensor(), v1.Normalize(MEAN, STD)]
AUGMENT = [v1.RandomResizedCrop(224), v1.RandomHorizontalFlip()]


class Files(Dataset):
    def __init__(self, folder, transform):
        self.paths, self.transform = [path for path, _ in ImageFolder(folder).samples], transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(PIL.Image.open(self.paths[index]).convert("RGB")), 0


class OpenCV(Files):
    def __getitem__(self, index):
        image = cv2.cvtColor(cv2.imread(self.paths[index]), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], 0


class Views(Files):
    def __getitem__(self, index):
        image = PIL.Image.open(self.paths[index]).convert("RGB")
        return [self.transform(image) for _ in range(4)], 0


class Pairs(Files):
    def __getitem__(self, index):
        sharp = self.transform(PIL.Image.open(self.paths[index]).convert("RGB"))
        return {"lq": TF.to_tensor(TF.resize(sharp, 56)), "gt": TF.to_tensor(sharp)}


class Turn:
    def __call__(self, image):
        return TF.resize(image, [224, 224]).rotate(9)


class Scale:
    def __call__(self, image):
        return (TF.pil_to_tensor(image) / 255 - 0.5) / 0.5


def datasets(folder):
    timm = create_transform(224, is_training=True, auto_augment="rand-m9-mstd0.5", re_prob=0.25)
    fit = [A.LongestMaxSize(256), A.PadIfNeeded(256, 256), A.Affine(rotate=(-15, 15))]
    augment = A.Compose([*fit, A.RandomBrightnessContrast(), A.Normalize(), A.ToTensorV2()])
    warps = v1.Compose([*AUGMENT, lambda image: image.rotate(9), *END])
    return {
        "ImageFolder, ImageNet training": ImageFolder(folder, v1.Compose([*AUGMENT, *END])),
        "ImageFolder, Small objects": ImageFolder(folder, PRESETS["Small objects"].build()),
        "ImageFolder, timm": ImageFolder(folder, timm),
        "ImageFolder, a lambda that warps": ImageFolder(folder, warps),
        "watched, ImageNet training": Files(folder, v1.Compose([*AUGMENT, *END])),
        "watched, albumentations": OpenCV(folder, augment),
        "watched, timm": Files(folder, timm),
        "watched, custom classes": Files(folder, v1.Compose([Turn(), Scale()])),
        "watched, a pair": Pairs(folder, v1.Compose(AUGMENT)),
        "watched, four views": Views(folder, v1.Compose([*AUGMENT, *END])),
    }


def write_photos(folder, count):
    (folder / "photos").mkdir(parents=True)
    for index in range(count):
        photo = picture(40, 50, index).resize((500, 375 + index % 9), 3)
        photo.save(folder / f"photos/{index}.jpg")
    return folder


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(dataset, workers, turns):
    # Counting the samples in the workers leaves out even the cost of stacking and sending them.
    loader = DataLoader(dataset, 32, num_workers=workers, collate_fn=len)
    works = lambda: sum(loader), lambda: diagnose(dataset, workers=workers)
    times = [list(map(seconds, works)) for _ in range(turns)]
    return map(statistics.median, zip(*times, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: made-up crops and photos")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of the rows' names")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as crops, tempfile.TemporaryDirectory() as photos:
        made = {"crops": (write_folder, crops), "photos": (write_photos, photos)}
        for label in [options.folder.name] if options.folder else made:
            folder = options.folder or made[label][0](Path(made[label][1]), options.count)
            for name, dataset in datasets(folder).items():
                if options.only in name:
                    bare, checked = compare(dataset, os.cpu_count(), options.turns)
                    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3
                    print(
                        f"{label:8}{name:34} loader {bare:5.2f} s, check {checked:5.2f} s, "
                        f"{checked / bare:.2f} times; largest worker {peak:,.0f} MB"
                    )


if __name__ == "__main__":
    main()

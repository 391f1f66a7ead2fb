"""The objects in objects.pt, and what they are called with.

Release 0.2.0 wrote that file by running this one. It is never written again.
"""

from functools import partial
from pathlib import Path

import torch
from torchvision import tv_tensors

import vistx
from vistx import transforms as T

FILE = Path(__file__).with_name("objects.pt")


def new_transforms():
    """Return one of each transform, with other arguments than its defaults."""
    fill = {tv_tensors.Mask: 255, "others": (1, 2, 3)}
    return [
        T.ConvertHWCtoCHW(),
        T.ConvertTCHWtoCTHW(),
        T.ConvertTHWCtoCTHW(),
        T.ConvertTHWCtoTCHW(),
        T.Invert(),
        T.Letterbox((12, 10), fill=fill, interpolation="bicubic"),
        T.PackSlowFastPathways(alpha=2),
        T.PadDimensions((None, 7, None, 9), odd="before"),
        T.PadToMultiple(4, padding_mode="reflect"),
        T.PadToSize((9, 11), fill="border"),
        T.PadToSquare(fill=7, position="top-left"),
        T.RandomAffine(20, translate=(0.1, 0.2), scale=(0.7, 1.1), shear=5, fill="border"),
        T.RandomRotation((10, 40), expand=True, fill=fill),
        T.ResizeToFit((4, 9), interpolation="nearest"),
        T.SmartResizePad(6, keep_aspect=True, fill=9),
    ]


def pixels(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, shape, generator=generator, dtype=torch.uint8)


def apply(transform):
    """Return the result of a transform on a fixed input, under a fixed seed."""
    inputs = {
        T.ConvertHWCtoCHW: pixels(5, 7, 3),
        T.ConvertTCHWtoCTHW: pixels(4, 3, 5, 7),
        T.ConvertTHWCtoCTHW: pixels(4, 5, 7, 3),
        T.ConvertTHWCtoTCHW: pixels(4, 5, 7, 3),
        T.PackSlowFastPathways: pixels(3, 4, 5, 7),
        T.PadDimensions: pixels(3, 4, 5, 7),
    }
    labelled = (tv_tensors.Image(pixels(3, 5, 7)), tv_tensors.Mask(pixels(5, 7) % 3))
    torch.manual_seed(0)
    return transform(inputs.get(type(transform), labelled))


def images():
    return [pixels(3, 11, 14) / 255, pixels(3, 13, 12) / 255]


def write():
    transforms = {type(each).__name__: each for each in new_transforms()}
    model = vistx.FCN()
    for parameter in model.parameters():  # one value each keeps the file small
        parameter.data = torch.tensor(0.01).expand_as(parameter)
    objects = {
        "transforms": transforms,
        "results": {name: apply(each) for name, each in transforms.items()},
        "reprs": {name: repr(each) for name, each in transforms.items()},
        "model": model,
        "collate": partial(vistx.pad_collate, fill=0.5, multiple=4),
        "batch": vistx.pad_collate(images(), fill=0.5, multiple=4),
        "batch with targets": vistx.pad_collate([(image, image[:1]) for image in images()]),
        "plan": vistx.plan_batches([(4, 6), (9, 9), (5, 6), (8, 9)], batch_size=2),
    }
    torch.save(objects, FILE)


if __name__ == "__main__":
    write()

"""exact beside the one-image loop and plain padding: python -m benchmarks.exact [SIZES.csv]"""

import argparse
import copy
from functools import partial

import numpy as np
import torch
from torchvision.models import mobilenet_v2, resnet18

import vistx
from benchmarks.size_lists import named_sizes
from benchmarks.timing import best_times, peak_bytes
from tests.ragged.launches import Launches
from vistx.models.unet import UNet


def tight(images, batch_size):
    plan = vistx.plan_batches([image.shape[1:] for image in images], batch_size)
    return [[images[index] for index in batch] for batch in plan.batches]


def shuffled(images, batch_size):
    return [images[start : start + batch_size] for start in range(0, len(images), batch_size)]


def inference(model, groups):
    wrapper = vistx.exact(model.eval())
    images = [image for group in groups for image in group]
    ways = {
        "loop": lambda: [model(image[None]) for image in images],
        "plain padding": lambda: [model(vistx.pad_collate(group).data) for group in groups],
        "exact, those batches": lambda: [wrapper(vistx.pad_collate(group)) for group in groups],
        "exact, one list": lambda: wrapper(images),
    }
    return {name: torch.inference_mode()(way) for name, way in ways.items()}


def training(model, groups):
    wrapper = vistx.exact(model.train())
    batches = list(map(vistx.pad_collate, groups))

    def epoch(loss):
        for batch in batches:
            loss(batch).backward()
            model.zero_grad()

    return {
        "plain padding": partial(epoch, lambda batch: model(batch.data).sum()),
        "exact": partial(epoch, lambda batch: sum(output.sum() for output in wrapper(batch))),
    }


def compare(job, model, groups, options):
    if isinstance(model, UNet):  # its skip connections need multiples of 8
        groups = [[vistx.transforms.PadToMultiple(8)(x) for x in group] for group in groups]
    ways = job(model.to(options.device), groups)
    times = best_times(ways, options.device, options.repeats)
    baseline = next(iter(times.values()))
    for name, seconds in times.items():
        line = f"  {name:22}{seconds:8.3f} s {baseline / seconds:6.2f}× as fast"
        if job is training and options.device.type in ("cpu", "cuda"):
            line += f"{peak_bytes(ways[name], options.device) / 1e6:8.0f} MB at the peak"
        print(line, flush=True)


def count_launches(model, images):
    model, batch = copy.deepcopy(model).to("meta"), vistx.pad_collate(images).to("meta")
    for is_training in False, True:
        model.train(is_training)
        for name, call in ("plain padding", lambda x: model(x.data)), ("exact", vistx.exact(model)):
            with torch.set_grad_enabled(is_training), Launches() as seen:
                call(batch)
            mode = "training" if is_training else "eval"
            print(f"  {name:15}{mode:9}{len(seen.kernels):4} kernels {seen.copies:3} copies")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="?", help="a CSV of heights and widths")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--images", type=int, default=1024, help="shuffled batches take a quarter")
    parser.add_argument("--photos", type=int, default=8)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[], help="words of a title, such as photos")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    [sizes] = named_sizes(filter(None, [options.sizes])).values()
    crops, photos = (
        [torch.rand(3, *size, device=options.device) for size in chosen.tolist()]
        for chosen in (
            rng.permutation(sizes)[: options.images].clip(min=11),  # the FCN's least
            rng.integers(480, 1025, (options.photos, 2)),
        )
    )
    mixed = shuffled(crops[: len(crops) // 4], options.batch_size)
    alike, large = tight(crops, options.batch_size), tight(photos, 4)
    cases = {
        "training on shuffled crops": (training, mixed, [resnet18, UNet, mobilenet_v2]),
        "training on tight batches of crops": (training, alike, [vistx.FCN, resnet18]),
        "training on photos": (training, large, [resnet18]),
        "inference on crops": (inference, alike, [vistx.FCN, resnet18]),
        "inference on photos": (inference, large, [vistx.FCN, resnet18]),
    }

    def announce(title):
        if is_wanted := all(word in title for word in options.only):
            print(title)
        return is_wanted

    for case, (job, groups, makers) in cases.items():
        for make in makers:
            if announce(f"{make.__name__}, {case}"):
                compare(job, make(), groups, options)
    if announce("resnet18, launches in one forward pass of a shuffled batch"):
        count_launches(resnet18(), mixed[0])


if __name__ == "__main__":
    main()

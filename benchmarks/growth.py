"""Show that time and memory grow no faster than the job, at a usual size and at ten times it.

python -m benchmarks.growth [names] [boxes] [array]

Each measurement runs in a forked process, whose peak memory Linux reports.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import vistx
from tests.helpers import picture
from tests.labelled import voc_text, write

FACTOR = 10
REPEATS = 3
FRAMES_IN_A_CLIP = 10
ITEMS = 8
SIDE = 256


def megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def run_and_report(prepare, connection):
    job = prepare()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    start = time.process_time()
    job()
    connection.send((time.process_time() - start, megabytes("VmHWM") - before))


def measured(prepare):
    """Return the seconds and megabytes that the job takes, without those of preparing it."""
    context = multiprocessing.get_context("fork")
    results = []
    for _ in range(REPEATS):
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=run_and_report, args=(prepare, sender))
        process.start()
        sender.close()
        results.append(receiver.recv())
        process.join()
    return np.median(results, axis=0)


def compare(title, usual, prepare):
    seconds, memory = measured(partial(prepare, usual))
    more_seconds, more_memory = measured(partial(prepare, usual * FACTOR))
    print(
        f"{title.format(usual)}: {seconds:.2f} s and {memory:.0f} MB; at {FACTOR} times that, "
        f"{more_seconds / seconds:.1f} times the time and {more_memory:.0f} MB"
    )


def write_clips(root, kind, count):
    """Write a set in which every clip's frames have the same file names."""
    frames = [divmod(number, FRAMES_IN_A_CLIP) for number in range(count)]
    stems = [f"clip{clip}/{frame:06}" for clip, frame in frames]
    image = write(root.parent / f"{root.name}.png", picture(16, 16))
    mask = write(root.parent / f"{root.name} mask.png", PIL.Image.new("L", (16, 16), 2))

    def link(source, name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(source, root / name)

    for stem in stems:
        link(image, f"images/{stem}.png")
        if kind == "YOLO":
            write(root / f"labels/{stem}.txt", "0 .5 .5 .5 .5\n")
        elif kind == "VOC":
            write(root / f"Annotations/{stem}.xml", voc_text("", (16, 16), [(0, (1, 1, 9, 9))]))
        elif kind == "label masks":
            link(mask, f"masks/{stem}.png")
    if kind == "COCO":
        images = [{"id": key, "file_name": f"{stem}.png"} for key, stem in enumerate(stems)]
        boxes = [{"image_id": key, "category_id": 0, "bbox": [1, 1, 8, 8]} for key in range(count)]
        document = {"images": images, "annotations": boxes, "categories": [{"id": 0}]}
        write(root / "instances.json", json.dumps(document))


def opening(folder, kind, count):
    root = folder / f"{kind} {count}"
    if not root.exists():
        write_clips(root, kind, count)

    def job():
        assert len(vistx.load_annotated(root)) == count

    return job


def names(folder):
    for kind in ("COCO", "YOLO", "VOC", "label masks"):
        compare(f"Opening {{:,}} frames of clips, {kind}", 2500, partial(opening, folder, kind))


class Crowded(Dataset):
    def __init__(self, count):
        corners = torch.rand(count, 2, generator=torch.Generator().manual_seed(0)) * (SIDE - 20)
        self.boxes = torch.cat([corners, corners + 16], 1)
        self.transforms = v2.Compose(
            [v2.RandomHorizontalFlip(), v2.RandomCrop(SIDE - 64), v2.SanitizeBoundingBoxes()]
        )

    def __len__(self):
        return ITEMS

    def __getitem__(self, index):
        boxes = tv_tensors.BoundingBoxes(self.boxes, format="XYXY", canvas_size=(SIDE, SIDE))
        target = {"boxes": boxes, "labels": torch.ones(len(boxes), dtype=torch.int64)}
        return self.transforms(picture(SIDE, SIDE), target)


class InOneArray(Dataset):
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return ITEMS

    def __getitem__(self, index):
        data = self.data
        image = data[index]
        return torch.from_numpy(image / 255).permute(2, 0, 1).flip(-1)


def checking(dataset):
    vistx.diagnose(Crowded(1))  # so that what is loaded on first use does not count
    return partial(vistx.diagnose, None, dataset)


def boxes(_):
    compare("Checking images with {:,} boxes", 4000, lambda count: checking(Crowded(count)))


def holding(folder, is_mapped, size):
    shape = (size * 2**20 // (SIDE * SIDE * 3), SIDE, SIDE, 3)
    if is_mapped:
        data = np.memmap(folder / "array", np.uint8, "w+", shape=shape)
    else:
        data = np.empty(shape, np.uint8)
    data[:] = np.asarray(picture(SIDE, SIDE))
    return checking(InOneArray(data))


def array(folder):
    compare("Checking a Dataset with an array of {:,} MB", 100, partial(holding, folder, False))
    compare("The same with a memory map of {:,} MB", 100, partial(holding, folder, True))


def main():
    parts = {"names": names, "boxes": boxes, "array": array}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="default: all")
    torch.set_num_threads(1)
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()

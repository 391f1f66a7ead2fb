"""Time what labels cost, each beside its baseline in the same run.

python -m benchmarks.labels [coco] [yolo] [edit]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image
from playwright.sync_api import sync_playwright

from benchmarks.edit_speed import MOVE, MOVES, PIPELINES, write_photos
from benchmarks.large_folder import write_folder
from tests.helpers import picture
from tests.ui.browser import launch_chromium
from vistx import load_annotated
from vistx.ui.app import build_app
from vistx.ui.server import serve

# In a process of its own, whose peak memory after the imports is taken off. It needs Linux.
OPENING = """
import sys, time, vistx
from pycocotools.coco import COCO
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before, start = peak(), time.perf_counter()
opened = {}
print(time.perf_counter() - start, (peak() - before) / 1024)
"""
OPENERS = ("COCO(sys.argv[1] + '/instances.json')", "vistx.load_annotated(sys.argv[1])")
OBJECTS = 8
VIEWPORT = {"width": 1440, "height": 900}


def polygon(rng, corners=12):
    """(corners, 2), in shares of the image."""
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return rng.uniform(0.2, 0.8, 2) + np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(
        0.03, 0.2, 2
    )


def yolo_lines(rng, *, as_polygons=False):
    shapes = [polygon(rng) for _ in range(OBJECTS)]
    rows = (x.ravel() if as_polygons else [*x.mean(0), *np.ptp(x, axis=0)] for x in shapes)
    return "".join(f"{rng.integers(5)} {' '.join(f'{x:.6f}' for x in row)}\n" for row in rows)


def write_coco(folder, count, *, has_polygons):
    rng = np.random.default_rng(0)
    shapes = [(polygon(rng) * (64, 48)).round(2) for _ in range(999)]
    records = [
        {"bbox": [*x.min(0), *np.ptp(x, axis=0).round(2)], "area": 99.5, "iscrowd": 0}
        | ({"segmentation": [x.ravel().tolist()]} if has_polygons else {})
        for x in shapes
    ]
    images = [
        {"id": n, "file_name": f"{n:012}.jpg", "height": 48, "width": 64} for n in range(count)
    ]
    annotations = [
        records[n % 999] | {"id": n, "image_id": n * 7919 % count, "category_id": n % 80}
        for n in range(OBJECTS * count)
    ]
    categories = [{"id": n, "name": f"class {n}"} for n in range(80)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(document))
    for n, image in enumerate(images):
        if not (path := folder / image["file_name"]).exists():
            first = folder / images[n // 10_000 * 10_000]["file_name"]
            os.link(first, path) if first.exists() else picture(48, 64).save(path)


def coco(folder):
    for count, has_polygons in ((25_000, True), (100_000, True), (100_000, False)):
        write_coco(folder, count, has_polygons=has_polygons)
        commands = [[sys.executable, "-c", OPENING.format(each), folder] for each in OPENERS]
        turns = [[subprocess.check_output(x).split()[-2:] for x in commands] for _ in range(3)]
        (seconds, size), (own_seconds, own_size) = np.median(np.array(turns, float), 0)
        print(
            f"COCO, {count:,} images, {'polygons' if has_polygons else 'boxes'}: "
            f"{own_seconds / seconds:.2f} times pycocotools' {seconds:.1f} s, "
            f"{own_size / size:.2f} times its {size:,.0f} MB"
        )


def first_page(browser, address, folder, count):
    page = browser.new_page(viewport=VIEWPORT)
    page.goto(address)
    page.wait_for_selector("#overview img")
    page.wait_for_selector("[data-later]", state="detached")
    page.fill("[name=path]", str(folder))
    start = time.perf_counter()
    page.press("[name=path]", "Enter")
    page.wait_for_selector(f"#summary :text-is('{count:,} images')", timeout=0)
    seconds = time.perf_counter() - start
    page.wait_for_selector("#overview .batch", timeout=0)
    page.close()
    return seconds


def yolo(folder):
    rng = np.random.default_rng(0)
    texts = [yolo_lines(rng) for _ in range(99)]
    with sync_playwright() as playwright:
        browser, address = launch_chromium(playwright), serve(build_app())
        for count in (5000, 20_000):
            bare, labelled = folder / f"bare {count}", folder / f"labelled {count}"
            (bare / "images").mkdir(parents=True)
            write_folder(bare / "images", count)
            shutil.copytree(bare, labelled, copy_function=os.link)
            for number, image in enumerate(bare.glob("images/*/*")):
                (place := labelled / "labels" / image.parent.name).mkdir(
                    parents=True, exist_ok=True
                )
                (place / f"{image.stem}.txt").write_text(texts[number % 99])
            turns = [
                [first_page(browser, address, x, count) for x in (bare, labelled)] for _ in range(5)
            ]
            without, with_labels = np.median(turns, 0)
            print(f"YOLO, {count:,} images: {with_labels / without:.2f} times {without:.2f} s")


def write_labelled_photos(folder):
    rng = np.random.default_rng(0)
    for kind in ("none", "boxes", "polygons", "label masks"):
        (images := folder / kind / "images").mkdir(parents=True)
        write_photos(images, (480, 640))
        for image in list(images.iterdir()) if kind in ("boxes", "polygons") else ():
            image.with_suffix(".txt").write_text(yolo_lines(rng, as_polygons=kind == "polygons"))
    (masks := folder / "label masks/masks").mkdir()
    for number, (_, target) in enumerate(load_annotated(folder / "polygons")):
        ids = (target["masks"] * (target["labels"][:, None, None] + 1)).amax(0)
        PIL.Image.fromarray(ids.byte().numpy()).save(masks / f"{number}.png")
    return [folder / kind for kind in ("none", "boxes", "label masks", "polygons")]


def edit(folder):
    folders = write_labelled_photos(folder)
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        pages = [browser.new_page(viewport=VIEWPORT) for _ in folders]
        for page, each in zip(pages, folders, strict=True):
            page.goto(serve(build_app(each, PIPELINES["light"])))
            page.get_by_role("tab", name="Steps").click()
            page.wait_for_selector("#steps img")
        for number in (1, 2, 3, 4):
            move = [f".step:nth-child({number}) .sliders:not([hidden]) input", "#steps .view"]
            times = [[] for _ in pages]
            for _ in range(MOVES):
                for page, taken in zip(pages, times, strict=True):
                    taken.append(page.evaluate(MOVE, move))
                    page.wait_for_timeout(900)  # after an edit, the rest of the page is redrawn
            bare, *others = map(statistics.median, times)
            ratios = (f"{x.name} {t / bare:.2f}" for x, t in zip(folders[1:], others, strict=True))
            print(f"An edit to step {number}: {', '.join(ratios)} times {bare:.0f} ms")


def main():
    parts = {"coco": coco, "yolo": yolo, "edit": edit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="default: all")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()

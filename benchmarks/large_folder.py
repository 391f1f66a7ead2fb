"""Time a large folder's first page in Chromium, beside reading its headers with Pillow.

python -m benchmarks.large_folder [FOLDER]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import PIL.Image
from playwright.sync_api import sync_playwright

from tests.helpers import picture, varied_sizes
from tests.ui.browser import launch_chromium
from vistx import load_images
from vistx.ui.app import build_app
from vistx.ui.server import serve


def write_folder(folder, count=30_000):
    background = picture(512, 512)
    for index, (height, width) in enumerate(varied_sizes(count)):
        (label := folder / f"class_{index % 30}").mkdir(exist_ok=True)
        background.crop((0, 0, width, height)).save(label / f"{index}.jpg")
    return folder


def read_headers(paths):
    for path in paths:
        PIL.Image.open(path).close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: 30,000 made-up JPEG files")
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = folder or write_folder(Path(scratch))
        paths = load_images(folder).paths
        count = len(paths)
        browser = launch_chromium(playwright)
        address = serve(build_app())
        turns = []
        for _ in range(5):
            # A new tab each time, since a reload keeps the folder open.
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.goto(address)
            page.wait_for_selector("#overview img")
            page.wait_for_selector("[data-later]", state="detached")
            page.fill("[name=path]", str(folder))
            start = time.perf_counter()
            read_headers(paths)
            asked = time.perf_counter()
            page.press("[name=path]", "Enter")
            page.wait_for_selector(f"#summary :text-is('{count:,} images')", timeout=0)
            shown = time.perf_counter()
            page.wait_for_selector("#overview .batch", timeout=0)
            turns.append((asked - start, shown - asked, time.perf_counter() - asked))
            page.close()
    headers, first_page, planned = map(statistics.median, zip(*turns, strict=True))
    print(f"{count:,} files; Pillow reads their headers in {headers:.2f} s")
    print(f"first page: {first_page:.2f} s, {first_page / headers:.2f} times that")
    print(f"with its batches: {planned:.2f} s")


if __name__ == "__main__":
    main()

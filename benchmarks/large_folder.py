"""Time a large folder in Chromium: its first page, its contact sheet, a filter, and scrolling.

python -m benchmarks.large_folder [FOLDER] [--files 30000]
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import gradio as gr
import PIL.Image
from playwright.sync_api import sync_playwright

from benchmarks.edit_speed import MOVE, with_echo
from tests.helpers import picture, varied_sizes
from tests.ui.browser import launch_chromium
from vistx.data.folders import list_files
from vistx.ui.app import build_app
from vistx.ui.server import serve

DISTINCT = 10_000

# Milliseconds until the count is painted, and until the sheet's first pictures are.
FILTER = """async ([key, value]) => {
  const painted = (selector) => new Promise((resolve) => {
    const observer = new MutationObserver((changes) => {
      if (selector === ".tiles" && !changes.some((each) => each.addedNodes.length)) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
    });
    const all = {subtree: true, childList: true, characterData: true};
    observer.observe(document.querySelector(selector), all);
  });
  const waiting = [painted("#summary .totals b"), painted(".tiles")];
  const [input, start] = [document.querySelector(`[data-key=${key}]`), performance.now()];
  input.value = value;
  input.dispatchEvent(new Event("input", {bubbles: true}));
  return Promise.all(waiting);
}"""


def write_folder(folder, count):
    """Past some thousands, the files are links to earlier ones."""
    background, paths = picture(512, 512), []
    for index, (height, width) in enumerate(varied_sizes(count)):
        (label := folder / f"class_{index % 30}").mkdir(exist_ok=True)
        paths.append(label / f"{index}.jpg")
        if index < DISTINCT:
            background.crop((0, 0, width, height)).save(paths[-1])
        else:
            os.link(paths[index % DISTINCT], paths[-1])
    return folder


def seconds_of(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def megabytes():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1000


def time_filters(page, empty):
    tries = {"name_part": range(10, 19), "side_min": range(60, 150, 10)}
    for key, values in tries.items():
        turns = []
        for value in values:
            trip = empty.evaluate(MOVE, ["#echoed [type=range]", "#echo"])
            turns.append((trip, *page.evaluate(FILTER, [key, str(value)])))
            page.wait_for_timeout(1000)
        trip, count, pictures = map(statistics.median, zip(*turns, strict=True))
        ratios = f"count {count / trip:.1f}, first pictures {pictures / trip:.1f}"
        print(f"filter by {key}, in empty round trips of {trip:.0f} ms: {ratios}")
        page.locator("#summary").get_by_role("button", name="Show all").click()
        page.wait_for_timeout(1000)


def scroll(page, jumps):
    for number in range(jumps + 1):
        if number in (jumps // 4, jumps):
            tiles = page.locator(".tile").count()
            print(f"after {number} screens: {tiles} tiles in the page, server {megabytes()} MB")
        page.locator(".contact").evaluate(f"x => x.scrollTo(0, x.scrollHeight * {number / jumps})")
        page.wait_for_timeout(50)
        page.wait_for_selector(".contact[aria-busy=false]")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: made-up JPEG files")
    parser.add_argument("--files", type=int, default=30_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = options.folder or write_folder(Path(scratch), options.files)
        paths = [file.path for file in list_files(folder)[0]]
        pillow = seconds_of(lambda: [PIL.Image.open(path).close() for path in paths])
        print(f"{len(paths):,} files; Pillow reads their headers in {pillow:.1f} s")

        browser = launch_chromium(playwright)
        empty, page = (browser.new_page(viewport={"width": 1440, "height": 900}) for _ in range(2))
        quietly = {"prevent_thread_lock": True, "quiet": True, "ssr_mode": False}
        bare = with_echo(gr.Blocks(analytics_enabled=False))
        empty.goto(bare.launch(server_name="127.0.0.1", **quietly)[1])
        page.set_default_timeout(0)
        page.goto(serve(build_app()))
        page.get_by_role("tab", name="Data").click()
        page.wait_for_selector(".scan :text('Of all')")
        page.fill("[name=path]", str(folder))
        start = time.perf_counter()
        page.press("[name=path]", "Enter")
        page.wait_for_selector(f"#summary :text-is('{len(paths):,} images')")
        page.wait_for_selector(".tile")
        sheet = time.perf_counter() - start
        page.wait_for_selector(".scan :text('Sizes before')")
        headers = time.perf_counter() - start
        print(f"first sheet: {sheet:.1f} s, {sheet / pillow:.2f} times that")
        print(f"all headers: {headers:.1f} s, {headers / pillow:.2f} times that")
        time_filters(page, empty)
        scroll(page, 200)


if __name__ == "__main__":
    main()

"""Time a slider's move to the painted Steps grid, beside an empty Gradio round trip.

python -m benchmarks.edit_speed [--size HEIGHT WIDTH]
"""

import argparse
import statistics
import tempfile
import timeit
from pathlib import Path

import gradio as gr
import PIL.Image
import PIL.ImageOps
from playwright.sync_api import sync_playwright

from tests.ui.browser import launch_chromium
from vistx import Pipeline, read_image
from vistx.data.bundled import MIXED_SIZES, SAMPLE_SETS
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step
from vistx.ui.app import build_app
from vistx.ui.server import serve

PIPELINES = {
    "light": Pipeline((*PRESETS["Keep sizes"].steps, Step.of("v2.RandomHorizontalFlip"))),
    "heavy": Pipeline(
        (
            Step.of("vistx.ResizeToFit", size=480),
            Step.of("v2.RandomAffine", degrees=10, interpolation="bilinear"),
            Step.of("vistx.PadToMultiple", multiple=8),
            Step.of("v2.ColorJitter", brightness=0.2, contrast=0.2, saturation=None),
        )
    ),
}
MOVES = 15

# Ends when the view has changed, its new pictures are decoded and the next frame is painted.
MOVE = """async ([slider, view]) => {
  const target = document.querySelector(view);
  const changed = new Promise((resolve) => {
    const observer = new MutationObserver(() => { observer.disconnect(); resolve(); });
    observer.observe(target, {subtree: true, childList: true, characterData: true});
  });
  const input = document.querySelector(slider);
  const old = new Set(target.querySelectorAll("img"));
  const start = performance.now();
  // To a value that none of the last moves had, so that the cache does not hold its result.
  input.valueAsNumber === +input.max ? input.stepDown(10) : input.stepUp();
  input.dispatchEvent(new Event("input", {bubbles: true}));
  await changed;
  const images = [...target.querySelectorAll("img")].filter((image) => !old.has(image));
  await Promise.all(images.map((image) => image.decode()));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}"""


def write_photos(folder, size):
    photos = [
        SAMPLE_SETS[MIXED_SIZES] / f"{name}.jpg"
        for name in ("01_cat", "04_coffee", "08_galaxies", "09_launch")
    ]
    for i in range(8):
        photo = PIL.ImageOps.fit(PIL.Image.open(photos[i % 4]), size[::-1])
        (PIL.ImageOps.mirror(photo) if i > 3 else photo).save(folder / f"{i}.jpg", quality=92)


def with_echo(app):
    """Add Gradio's quickest round trip: one slider, one line of text and no queue."""
    with app:
        slider = gr.Slider(0, 1000, step=1, elem_id="echoed")
        view = gr.HTML("<p id='echo'>0</p>")
        slider.input(
            lambda value: f"<p id='echo'>{value}</p>",
            slider,
            view,
            queue=False,
            trigger_mode="always_last",
            show_progress="hidden",
        )
    return app


def time_step(empty, page, number):
    """Median milliseconds: an edit to this step, and an empty round trip on each page."""
    slider = f".step:nth-child({number}) .sliders:not([hidden]) input"
    echo = ["#echoed [type=range]", "#echo"]
    moves = [(page, [slider, "#steps .view"], 900), (empty, echo, 100), (page, echo, 100)]
    times = [[], [], []]
    for _ in range(MOVES):
        for taken, (where, move, rest) in zip(times, moves, strict=True):
            taken.append(where.evaluate(MOVE, move))
            page.wait_for_timeout(rest)  # after an edit, the rest of the page is redrawn
    return map(statistics.median, times)


def time_pipeline(pipeline, folder):
    """Milliseconds for one photo, with nothing of vistx around it."""
    transform, photo = pipeline.build(), read_image(folder / "0.jpg")
    return 1000 * statistics.median(timeit.repeat(lambda: transform(photo), number=1, repeat=21))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=[480, 640])
    size = parser.parse_args().size
    quietly = {"prevent_thread_lock": True, "quiet": True}
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write_photos(folder := Path(scratch), size)
        browser = launch_chromium(playwright)
        empty, page = (browser.new_page(viewport={"width": 1440, "height": 900}) for _ in range(2))
        bare = with_echo(gr.Blocks(analytics_enabled=False))
        empty.goto(bare.launch(server_name="127.0.0.1", ssr_mode=False, **quietly)[1])
        empty.wait_for_selector("#echo")
        print(f"Eight photos of height {size[0]} and width {size[1]}; medians of {MOVES} moves")
        for name, pipeline in PIPELINES.items():
            print(f"{name}: {time_pipeline(pipeline, folder):.0f} ms a photo in the pipeline alone")
            page.goto(serve(with_echo(build_app(folder, pipeline))))
            page.get_by_role("tab", name="Steps").click()
            page.wait_for_selector("#steps img")
            for number in (1, 2, 3, 4):
                edit, alone, beside = time_step(empty, page, number)
                print(
                    f"  step {number}: {edit:4.0f} ms; {edit / alone:.1f} round trips of an empty "
                    f"app ({alone:.0f} ms), {edit / beside:.1f} of this page ({beside:.0f} ms)"
                )


if __name__ == "__main__":
    main()

"""Draw the README's screenshot and the picture of each transform, with the workbench's views.

python -m assets.make_pictures [TRANSFORM ...]

With the names of some transforms, only their pictures are drawn.
"""

import sys
from pathlib import Path

from playwright.sync_api import sync_playwright
from torchvision.transforms import v2

import vistx
from tests.ui.browser import launch_chromium
from vistx import transforms as T
from vistx.analysis.direct import first_checkpoint, run_steps
from vistx.data.bundled import CLIPS, MIXED_SIZES, SAMPLE_SETS
from vistx.records.sample import Sample
from vistx.ui.app import build_app
from vistx.ui.server import serve
from vistx.views.cells import cell
from vistx.views.grids import Row, steps_grid
from vistx.views.html import styles

ROOT = Path(__file__).parents[1]
PAGE = """<style>{styles} body {{ font-family: Inter, sans-serif }} button {{ border: 0 }}
main {{ display: grid; grid-auto-flow: column; grid-auto-columns: 1fr; gap: 12px }}
.vx .steps .name {{ display: none }}</style><main class="vx">{grids}</main>"""


def cases():
    """Each transform, its inputs and their axes."""
    files = ("02_generated.png", "01_cat.jpg")
    stills = [vistx.read_image(SAMPLE_SETS[MIXED_SIZES] / name) for name in files]
    for step in [
        T.SmartResizePad(256),
        T.Letterbox(256, fill=114),
        T.ResizeToFit(256),
        T.PadToSize(320),
        T.PadToSquare(fill="border"),
        T.PadToMultiple(64, position="top-left"),
        T.Invert(),
        T.RandomAffine((10, 10), shear=(10, 10), fill="border"),
        T.RandomRotation((20, 20), expand=True, fill="border"),
    ]:
        yield step, stills, "CHW"
    yield T.ConvertHWCtoCHW(), [v2.ToImage()(still).permute(1, 2, 0) for still in stills], "HWC"
    clip = vistx.read_clip(next(SAMPLE_SETS[CLIPS].iterdir()))[:8]
    for step, axes in [
        (T.ConvertTHWCtoCTHW(), "THWC"),
        (T.ConvertTHWCtoTCHW(), "THWC"),
        (T.ConvertTCHWtoCTHW(), "TCHW"),
        (T.PadDimensions((None, 11, None, None)), "CTHW"),
        (T.PackSlowFastPathways(), "CTHW"),
    ]:
        yield step, [clip.permute(*map("THWC".index, axes))], axes


def grid(step, image, axes):
    start = first_checkpoint(image, Sample(image, axes), 0)
    before, after = (each.stage for each in run_steps(start, [step]))
    row = Row(0, "", {0: cell(before), 1: cell(after)})
    return steps_grid([row], ["Input", after.name])


def main(names):
    with sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page(viewport={"width": 840, "height": 600})
        for step, images, axes in cases():
            if names and type(step).__name__ not in names:
                continue
            grids = "".join(grid(step, image, axes) for image in images)
            page.set_content(PAGE.format(styles=styles(), grids=grids))
            path = ROOT / "docs" / "pictures" / f"{type(step).__name__}.jpg"
            page.locator("main").screenshot(path=path, quality=88)
        if names:
            return

        page.set_viewport_size({"width": 1440, "height": 900})
        page.goto(serve(build_app()))
        page.wait_for_selector("#overview img")
        page.wait_for_selector("[data-later]", state="detached")
        page.screenshot(path=ROOT / "assets" / "screenshot.png")


if __name__ == "__main__":
    main(sys.argv[1:])

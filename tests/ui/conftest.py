import os
from pathlib import Path

import pytest

import vistx
from tests.helpers import write_images
from tests.ui.browser import find_chromium, launch_chromium

SIZES = {"cats/2.png": (50, 100), "cats/10.png": (400, 200), "dogs/1.png": (33, 47)}


@pytest.fixture(autouse=True, scope="session")
def _needs_gradio():
    pytest.importorskip("gradio")


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "pets", SIZES)


@pytest.fixture
def server():
    """Gives the function that answers a page, on these images."""
    from vistx.session.session import Resources
    from vistx.session.source import Source
    from vistx.ui.answers import Answers
    from vistx.ui.workbench import Workbench

    def server(images, live=None, **options):
        ask = Answers(Workbench(Source.of(images), Resources(**options), live)).as_function()
        return lambda part, settings, **more: ask({"part": part, "settings": settings, **more})

    return server


@pytest.fixture(scope="session")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture(scope="session")
def address():
    from vistx.ui.app import build_app
    from vistx.ui.server import serve

    app = build_app()
    yield serve(app)
    app.close()


@pytest.fixture
def visit(browser):
    """Opens an address. A script error, or a request to another host, fails the test."""
    pages, faults = [], []

    def visit(address, ready="#overview img"):
        pages.append(page := browser.new_page(viewport={"width": 1440, "height": 900}))
        page.on("pageerror", faults.append)
        page.add_init_script(path=Path(__file__).with_name("network.js"))
        page.route(
            lambda url: not url.startswith(address.partition("#")[0]),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        page.goto(address)
        page.wait_for_selector(ready)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def page(visit, address):
    """The workbench as it opens."""
    return visit(address)


@pytest.fixture
def launch():
    """Gives the address of `vistx.launch`."""
    apps = []

    def launch(*arguments, **options):
        apps.append(vistx.launch(*arguments, block=False, **options))
        return apps[-1].local_url

    yield launch
    for app in apps:
        app.close()

"""Who may ask, what they see of the server, and how much of it each gets."""

import io
from contextlib import closing
from dataclasses import replace

import httpx
import pytest
from playwright.sync_api import expect

import vistx
from tests.helpers import picture
from tests.ui.actions import own_names, paste
from tests.ui.client import Visitor, settings
from vistx.limits import PUBLIC
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.session.source import Source


def status(address, host):
    return httpx.get(f"{address}config", headers={"Host": host}, trust_env=False).status_code


def log_in(page):
    page.get_by_label("username").fill("me")
    page.get_by_label("password").fill("word")
    page.get_by_role("button", name="Login").click()
    page.wait_for_selector("#summary .totals")


def test_local_mode_answers_only_to_its_own_names(launch):
    address = launch(allowed_hosts=["Lab.example"])
    for host in "localhost", "localhost:8888", "127.0.0.1:1", "[::1]:7860", "lab.example:443":
        assert status(address, host) == 200, host
    for host in "other.example", "localhost.other.example", "127.0.0.1.other.example:7860":
        assert status(address, host) == 403, host
    assert status(launch(public=True), "other.example") == 200


def test_public_mode_shows_no_path_of_a_custom_step_and_signs_out(launch, browser, folder):
    class Flat:
        def __call__(self, image):
            return image

        def __repr__(self):
            return "Flat(file='/srv/secret/flat.npy')"

    visitor = Visitor(launch(folder, Flat(), public=True))
    assert "Flat(" in str(visitor.config)
    assert "secret" not in str(visitor.config)

    with browser.new_context() as context:
        page = context.new_page()
        page.goto(launch(folder, Flat(), public=True, auth=("me", "word")))
        log_in(page)
        page.get_by_role("tab", name="Export").click()
        expect(page.locator("#export .view")).to_contain_text("Your step Flat")
        assert "secret" not in page.content()
        page.get_by_role("link", name="Sign out").click()
        expect(page.get_by_label("password")).to_be_visible()


def test_signing_out_leaves_nothing_for_the_next_login(browser, folder, monkeypatch):
    monkeypatch.setenv("VISTX_AUTH", "me:word")
    app = vistx.launch(folder, block=False)
    with closing(app), browser.new_context() as context:
        page = context.new_page()
        page.goto(app.local_url)
        log_in(page)
        page.set_input_files("[name=files]", folder / "dogs/1.png")
        expect(page.locator(".loaded")).to_contain_text("Uploaded files")
        other = context.new_page()
        other.goto(app.local_url)
        for tab in (other, page):
            paste(tab, "mine = v2.Compose([v2.Pad(7)])", "mine")

        page.get_by_role("link", name="Sign out").click()
        log_in(page)
        assert not list(app.workbench.uploads.root.rglob("*.png"))
        other.reload()
        for tab in (other, page):
            expect(tab.locator(".loaded")).to_contain_text("pets")
            expect(own_names(tab)).to_have_count(0)
            expect(tab.locator("[data-action=undo]")).to_be_disabled()

        paste(page, "next = v2.Compose([v2.Pad(7)])", "next")
        page.reload()
        expect(own_names(page)).to_have_text(["next"])


@pytest.mark.parametrize("value", ["", "word", "me:", ":word"])
def test_a_malformed_login_in_the_environment_starts_nothing(monkeypatch, value):
    monkeypatch.setenv("VISTX_AUTH", value)
    with pytest.raises(vistx.VistxError, match="VISTX_AUTH must be USER:PASSWORD"):
        vistx.launch(block=False)


@pytest.mark.parametrize(
    ("env", "host"),
    [
        ({"SPACE_ID": "someone/vistx"}, "127.0.0.1"),
        ({"SYSTEM": "spaces"}, "127.0.0.1"),
        ({"SYSTEM": "spaces", "SPACE_ID": "someone/vistx"}, "0.0.0.0"),
    ],
)
def test_only_a_real_space_opens_the_port(monkeypatch, env, host):
    hosts = []
    monkeypatch.setattr("vistx.ui.server.serve", lambda app, host, *_, **__: hosts.append(host))
    monkeypatch.setattr("vistx.ui.app.build_app", lambda *_, **__: None)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    vistx.launch(block=False)
    assert hosts == [host]


def test_a_visitors_further_upload_closes_their_own_oldest(launch, monkeypatch):
    picture(40, 40).save(file := io.BytesIO(), "PNG")
    limits = replace(PUBLIC, visitor_bytes=int(2.5 * file.tell()))
    monkeypatch.setattr("vistx.ui.launch.PUBLIC", limits)
    address, files = launch(public=True), {"a.png": file.getvalue()}
    greedy, other = Visitor(address), Visitor(address)
    tokens = [visitor.upload(files)["value"] for visitor in (other, greedy, greedy, greedy)]
    drawn = (other.ask("draw", settings=settings("data", images=token)) for token in tokens)
    assert [each["value"]["is_closed"] for each in drawn] == [False, True, False, False]
    assert "a visitor has" in greedy.upload({f"{n}.png": file.getvalue() for n in "abc"})["error"]


def test_one_set_keeps_to_its_share_of_the_cache():
    resources = Resources(replace(PUBLIC, cache_bytes=10_000_000, set_cache_bytes=5_000_000))
    small, large = (Source.of([picture(side, side)] * 8) for side in (8, 700))
    first, second = (Session(source, Settings(), resources).page for source in (small, large))
    assert len(first.traces) == len(second.traces) == 8
    assert all(map(first.tracer.is_cached, range(8)))
    assert 0 < sum(map(second.tracer.is_cached, range(8))) < 4

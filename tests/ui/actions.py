"""What a visitor does in the page."""

import base64
import json

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


def open_folder(page, folder):
    page.fill("[name=path]", str(folder))
    page.press("[name=path]", "Enter")
    expect(page.locator(".loaded")).to_contain_text(folder.name)


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def shapes(page, stage):
    return page.locator(f"#steps [data-stage='{stage}'] .shape")


def step(page, number):
    return page.locator(".step-list .step").nth(number - 1)


def choose(page, name):
    page.select_option(".preset", label=name)


def paste(page, code, use):
    page.click("[data-action=paste]")
    page.fill("#paste textarea", code)
    page.click(f"[data-use='{use}']:enabled")


def own_names(page):
    return page.locator(".preset option[value^=own]")


def settle(page):
    """Until the page has all its answers. network.js does the counting."""
    page.wait_for_function(
        """() => !network.open && performance.now() - network.lastAt > 300
            && !document.querySelector("[aria-busy=true], [data-later]")"""
    )


def delay(page, *milliseconds):
    """The next answers, in the order in which they are asked for."""
    page.evaluate("(delays) => (network.delays = delays)", list(milliseconds))


def link_of(page):
    open_tab(page, "Export")
    page.click("[data-link]")
    return json.loads(base64.b64decode(page.input_value("[aria-label=Link]").partition("=")[2]))


def follow(page, link):
    text = base64.b64encode(json.dumps(link).encode()).decode()
    page.goto(f"{page.url.partition('#')[0]}#settings={text}")

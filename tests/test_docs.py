import re
from pathlib import Path

import pytest

from vistx import limits, transforms
from vistx.checks.finding import CODES

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_code_runs_and_its_assertions_hold(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+)[#)]", PAGES[page])
    assert [name for name in targets if not ((ROOT / page).parent / name).exists()] == []


def test_every_transform_has_a_picture():
    pictured = re.findall(r"pictures/(\w+)\.jpg", PAGES["docs/transforms.md"])
    assert sorted(pictured) == sorted(transforms.__all__)


def test_the_table_of_findings_is_that_of_the_code():
    rows = re.findall(r"\| `([a-z-]+)` \| (error|warning|note) \|", PAGES["docs/checks.md"])
    assert dict(rows) == CODES


def test_the_table_of_limits_is_that_of_the_code():
    def written(value):
        return {"True": "yes", "False": "no", "inf": "no limit"}.get(str(value), f"{value:,}")

    fixed = {k: (x, x) for k, x in vars(limits).items() if k.isupper() and k[0] != "_"}
    table = {k: (x, getattr(limits.PUBLIC, k)) for k, x in vars(limits.LOCAL).items()}
    table |= {name: pair for name, pair in fixed.items() if isinstance(pair[0], int)}
    rows = re.findall(r"\| `(\w+)` \| (.+?) \| (.+?) \|", PAGES["docs/limits.md"])
    assert rows == [(name, *map(written, pair)) for name, pair in table.items()]

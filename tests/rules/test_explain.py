"""Each rule's docs are true: its example has the mistake, its fix mends it, and both are shown."""

import runpy
import textwrap

import pytest

from vistx.cli import main
from vistx.rules.registry import RULES


@pytest.mark.parametrize("code", RULES)
def test_the_example_has_the_mistake_and_the_fix_has_none(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs = RULES[code].docs
    script = tmp_path / "example.py"
    script.write_text(f"{docs.example}\nbefore = findings\ndel findings\n{docs.fix}\n", "utf-8")
    names = runpy.run_path(str(script))
    assert code in [each.code for each in names["before"]]
    remaining = [x for x in names["findings"] if x.code == code or x.severity != "note"]
    assert remaining == []


@pytest.mark.parametrize("code", RULES)
def test_explain_prints_all_of_a_rules_docs(code, capsys):
    assert main(["explain", code]) == 0
    printed = capsys.readouterr().out
    docs = RULES[code].docs
    assert printed.startswith(f"{code} ({RULES[code].level})\n")
    for prose in (docs.summary, docs.finds, docs.why, docs.leaves_alone):
        assert prose
        assert " ".join(prose.split()) in " ".join(printed.split())
    for script in (docs.example, docs.fix):
        assert textwrap.indent(script, "    ") in printed


def test_explain_says_how_much_a_rule_must_see(capsys):
    assert main(["explain", "sizes-differ"]) == 0
    assert "What it looks at\n  All the items together." in capsys.readouterr().out


def test_only_the_titles_of_an_explanation_begin_at_the_margin(capsys):
    main(["explain", "fill-seam"])
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines[1:] if line[:1].strip() and line.endswith(".")] == []


def test_explain_alone_lists_every_code(capsys):
    assert main(["explain"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[:-1] if line[:1].strip()] == list(RULES)


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("normalised-twice", "normalized-twice"),
        ("fill", "fill-seam or fill-range"),
        ("\x1b[2Jzzz", "vistx explain"),
        ("", "vistx explain"),
    ],
)
def test_an_unknown_code_gets_those_that_are_like_it(typed, hint, capsys):
    assert main(["explain", typed]) == 2
    error = capsys.readouterr().err
    assert hint in error
    assert "\x1b" not in error


def test_a_code_may_be_typed_as_a_constant(capsys):
    assert main(["explain", "FILL_SEAM"]) == 0
    assert capsys.readouterr().out.startswith("fill-seam (warning)")

"""`vistx explain`, which prints what a rule such as `depth-clipped` finds, or lists all rules."""

import textwrap
from argparse import Namespace

from vistx.commands.terminal import wrapped
from vistx.rules.registry import RULES, rule_of
from vistx.rules.rule import Rule, Scope

_LOOKS_AT = {
    Scope.STEP: "Each step by itself.",
    Scope.ITEM: "Each item as a whole.",
    Scope.BATCH: "Each batch of your DataLoader.",
    Scope.SET: "All the items together.",
    Scope.SPLITS: "Training beside validation.",
    Scope.LOOP: "Your training loop.",
}


def run(options: Namespace) -> None:
    """Print the docs of the rule with the given code, or else one line for each rule."""
    if options.code is None:
        print(_list_of_codes())
    else:
        print(_explanation(rule_of(options.code)))


def _explanation(rule: Rule) -> str:
    docs = rule.docs
    sections = {
        "What it finds": _prose(docs.finds),
        "What it looks at": _prose(_LOOKS_AT[rule.scope]),
        "Why it hurts": _prose(docs.why),
        "Example": textwrap.indent(docs.example, "    "),
        "Fix": textwrap.indent(docs.fix, "    "),
        "What it leaves alone": _prose(docs.leaves_alone),
    }
    parts = [f"{rule.code} ({rule.level})\n{_prose(docs.summary)}"]
    parts += [f"{title}\n{text}" for title, text in sections.items()]
    return "\n\n".join(parts)


def _prose(text: str) -> str:
    """Wrap each paragraph of the text again, to the terminal's width."""
    paragraphs = text.split("\n\n")
    return "\n\n".join(wrapped(" ".join(paragraph.split())) for paragraph in paragraphs)


def _list_of_codes() -> str:
    width = max(map(len, RULES))
    lines = []
    for code, rule in RULES.items():
        lines.append(wrapped(rule.docs.summary, lead=f"{code:{width}}  {rule.level:7}  "))
    return "\n".join([*lines, "", "vistx explain CODE tells more of one, with an example."])

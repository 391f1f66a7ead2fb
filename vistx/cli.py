"""The command line: vistx ui | check | explain | plan | report."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import vistx
from vistx.capture.dataset.code import users_line
from vistx.commands import check, explain, plan, report, ui
from vistx.commands.terminal import remark
from vistx.data.formats import FORMATS
from vistx.errors import VistxError
from vistx.pipelines.pipeline import INPUTS
from vistx.rules.registry import RULES

_INTERRUPTED = 130  # the shell's status for a program that Ctrl+C has ended


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may be beyond its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        return options.run(options) or 0
    except (VistxError, OSError) as error:
        remark(str(error))
        return 2
    except SystemExit as error:  # its status may be 0, which would say that all is well
        place = users_line(error) or "your code"
        remark(f"{place} calls sys.exit({error.code!r}), so the command did not finish")
        return 2
    except KeyboardInterrupt:
        remark("interrupted")
        return _INTERRUPTED


class _StoreOnce(argparse.Action):
    """Store a flag's value, and refuse another, for which argparse would drop the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("given", {})
        if given.setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(self, "it is given twice; run the command once for each")
        setattr(namespace, self.dest, values)


def _parser() -> argparse.ArgumentParser:
    about = "See and fix what a PyTorch pipeline does to images of different sizes."
    parser = argparse.ArgumentParser(prog="vistx", description=about)
    parser.add_argument("--version", action="version", version=f"vistx {vistx.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about)
        added.register("action", None, _StoreOnce)
        source = "pipeline.json, package.module:name (imported) or train.py[:name] (only read)"
        value = "a value that train.py leaves open, such as args.size=224"
        added.add_argument("--transform", metavar="SOURCE", help=source)
        added.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help=value)
        fed = "what the first step of --transform gets; default: as its steps suggest"
        added.add_argument("--input", choices=INPUTS, help=fed)
        dataset = "a Dataset, a DataLoader or a function that makes one, in place of a folder"
        added.add_argument("--dataset", metavar="package.module:name", help=dataset)
        labels = "the COCO file, or the folder of labels, if it is elsewhere or one of several"
        added.add_argument("--annotations", metavar="PATH", help=labels)
        added.add_argument("--format", choices=[*FORMATS, "none"], help="if more than one fits")
        added.add_argument("--split", metavar="NAME", help="such as train or val; default: all")
        return added

    _ui_options(command("ui", "open the workbench"))
    _check_options(command("check", "name the mistakes of a dataset, or of a pipeline on a folder"))
    _plan_options(command("plan", "compare batching strategies"))
    _report_options(command("report", "write one HTML file about a folder and a pipeline"))
    about = "say what a finding's code means, or list the codes"
    _explain_options(commands.add_parser("explain", help=about, description=about))
    return parser


def _model_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--model", help="package.module:name, or a name such as resnet18")
    command.add_argument("--weights", metavar="FILE", help="a state_dict for --model")


def _role_option(command: argparse.ArgumentParser) -> None:
    about = "what an output of the dataset is, such as flow=other or 1=boxes:cxcywh"
    command.add_argument("--role", action="append", default=[], metavar="KEY=ROLE", help=about)


def _ui_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folder", nargs="?", help="the images to start with (default: the samples)")
    add("--host", help="the address to serve on (default: 127.0.0.1)")
    add("--port", type=int, help="default: the first free one from 7860")
    add("--public", action="store_true", help="be safe for strangers")
    proxied = "a further host name that local mode answers to, such as a private proxy's"
    add("--allow-host", action="append", default=[], metavar="NAME", help=proxied)
    add("--share", action="store_true", help="make a public Gradio link")
    login = "ask for a login; VISTX_AUTH keeps it out of the list of processes"
    add("--auth", metavar="USER:PASSWORD", help=login)
    _model_options(command)
    _role_option(command)
    command.set_defaults(run=ui.run)


def _folder_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("folder", nargs="?")
    _model_options(command)
    _role_option(command)
    command.add_argument("--seed", type=int, help="default: that of a saved pipeline, or 0")
    workers = "the most processes to start for a long check; default: one for each core"
    command.add_argument("--workers", type=int, default=_cores(), help=workers)


def _report_options(command: argparse.ArgumentParser) -> None:
    _folder_options(command)
    command.add_argument("-o", "--output", default="report.html", help="default: %(default)s")
    command.add_argument("--batch-size", type=int, default=32, help="default: %(default)s")
    command.set_defaults(run=report.run)


def _check_options(command: argparse.ArgumentParser) -> None:
    _folder_options(command)
    add = command.add_argument
    add("--ignore", action="append", default=[], choices=RULES, metavar="CODE", help="leave it out")
    add("--limit", type=int, metavar="N", help="check a seeded sample of so many items")
    add("--strict", action="store_true", help="exit with 1 on warnings too")
    add("--json", action="store_true", help="print JSON, for scripts")
    command.set_defaults(run=check.run)


def _explain_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("code", nargs="?", metavar="CODE", help="such as fill-seam")
    command.set_defaults(run=explain.run)


def _plan_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", nargs="?", metavar="FOLDER_OR_CSV", help="images, or their height and width")
    add("--batch-size", type=int, help="default: 32, unless --max-pixels is given")
    add("--max-pixels", type=float, help="the budget of a padded batch, such as 4e6")
    add("--multiple", type=int, default=1, help="round batch shapes up to this")
    add("--seed", type=int, help="default: that of a saved pipeline, or 0")
    add("--json", action="store_true", help="print JSON, for scripts")
    command.set_defaults(run=plan.run)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""The pipeline and the batches as code, and the files to send to others."""

import base64
from collections.abc import Callable
from html import escape

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from vistx.errors import VistxError, check_choice
from vistx.session.session import Session
from vistx.views.figures import charts, grids
from vistx.views.script import loader_script, script_parts
from vistx.views.workbench import batches
from vistx.views.workbench.report import report_html
from vistx.views.workbench.rows import step_rows


def draw(session: Session) -> str:
    script = loader_script(session, is_sent=not session.limits.server_paths)
    parts = []
    for text, is_names in script_parts(script):
        if is_names:  # which would take seconds to colour
            parts.append(f'<span class="long">{escape(text)}</span>')
        else:
            parts.append(highlight(text, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)))
    return f'<div class="script"><pre>{"".join(parts)}</pre></div>'


def download(session: Session, name: str, hatch: bool = True) -> str:
    return base64.b64encode(
        _FILES[check_choice("name", name, _FILES)](session, bool(hatch))
    ).decode()


def _report(session: Session, _: bool) -> bytes:
    return report_html(session, session.checks.without_fixes).encode()


def _steps_png(session: Session, is_hatched: bool) -> bytes:
    return charts.png(grids.steps_figure(*step_rows(session), is_hatched), dpi=200)


def _batches_png(session: Session, is_hatched: bool) -> bytes:
    if not session.batches.formats or not len(session.batches.analysis().plan):
        raise VistxError("There are no batches: no image gets through the pipeline.")
    page, found = session.settings.batch_page, session.batches.found[:1]
    columns = batches.columns(session, page, found, is_patient=True)
    return charts.png(grids.batches_figure(columns, is_hatched), dpi=200)


_FILES: dict[str, Callable[[Session, bool], bytes]] = {
    "report.html": _report,
    "steps.png": _steps_png,
    "batches.png": _batches_png,
}

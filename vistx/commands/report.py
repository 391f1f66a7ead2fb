"""vistx report: one HTML file about a folder and a pipeline."""

from argparse import Namespace
from collections.abc import Sequence

from vistx.commands.inputs import model_of, opened, seed_of
from vistx.commands.terminal import reporting
from vistx.data.folders import clean_path
from vistx.errors import VistxError
from vistx.records.finding import Finding
from vistx.rules.diagnose import Effort
from vistx.session.page import PAGE_SIZE
from vistx.session.session import Resources, Session
from vistx.session.settings import Settings
from vistx.wording import escape_controls


def run(options: Namespace) -> None:
    from vistx.views.workbench.report import report_html  # only this command needs matplotlib

    output = clean_path(options.output)
    if output.suffix.lower() not in (".html", ".htm") or not output.parent.is_dir():
        raise VistxError(f"-o must be an .html file in a folder that exists, got {output}")
    existed = output.exists()
    output.open("a").close()  # so that a file that cannot be written is known before the work
    if not existed:
        output.unlink()
    (source, pipelines), resources = opened(options), Resources(model=model_of(options))
    source.unless_empty()
    name, pipeline = next(iter(pipelines.items()))  # it is pictured, and all are checked
    flags = {"seed": seed_of(options, pipeline), "batch_size": options.batch_size}
    settings = Settings.of(pipeline=pipeline, name=name, model=resources.models.first, **flags)
    with reporting() as progress:
        checks = Session(source, settings, resources).checks
        findings = checks.run_all(pipelines, Effort(options.workers, None, progress))
    session = Session(source, settings, resources, _examples(findings, len(source.items)))
    output.write_text(report_html(session, findings), encoding="utf-8")
    print(escape_controls(f"wrote {output}"))


def _examples(findings: Sequence[Finding], total: int) -> list[int]:
    """One for each finding, and then some from all through the folder."""
    spread = [place * total // PAGE_SIZE for place in range(PAGE_SIZE)]
    firsts = [finding.indices[0] for finding in findings if finding.indices]
    return sorted(list(dict.fromkeys([*firsts, *spread]))[:PAGE_SIZE])

"""vistx report: one HTML file about a folder and a pipeline."""

import json
from argparse import Namespace
from collections.abc import Sequence

from vistx.checks.finding import Finding
from vistx.commands.check import diagnose_folder
from vistx.commands.inputs import model_of, named_pipeline
from vistx.commands.terminal import visible
from vistx.data.folders import clean_path
from vistx.errors import VistxError, check_int
from vistx.pipelines.live import live_objects


def run(options: Namespace) -> None:
    # It draws with the workbench's own tabs, and Gradio takes seconds to import.
    from vistx.ui.library import FIRST, open_folder
    from vistx.ui.report import report_html
    from vistx.ui.scene import PAGE_SIZE, Scene
    from vistx.ui.settings import DEFAULTS
    from vistx.ui.tabs.export import script
    from vistx.ui.workbench import Workbench

    output = clean_path(options.output)
    if output.suffix.lower() not in (".html", ".htm") or not output.parent.is_dir():
        raise VistxError(f"-o must be an .html file in a folder that exists, got {output}")
    (name, pipeline), model = named_pipeline(options), model_of(options)
    workbench = Workbench(open_folder(options.folder), model, live_objects([pipeline]))
    place = {"images": FIRST, "tab": "export", "current": name}
    chosen = {
        "seed": options.seed,
        "batch_size": check_int("--batch-size", options.batch_size),
        "model": workbench.shelf.first,
    }
    scene = Scene(
        workbench, DEFAULTS | chosen | {"place": json.dumps(place), "pipeline": pipeline.to_json()}
    )
    findings = diagnose_folder(options, pipeline, model)
    scene.page = _examples(findings, len(scene.images), PAGE_SIZE)
    html = report_html(scene, findings, len(scene.images), script(scene, is_sent=True))
    output.write_text(html, encoding="utf-8")
    print(visible(f"wrote {output}"))


def _examples(findings: Sequence[Finding], total: int, count: int) -> list[int]:
    """One for each finding, and then some from all through the folder."""
    spread = [place * total // count for place in range(count)]
    firsts = [finding.indices[0] for finding in findings if finding.indices]
    return sorted(list(dict.fromkeys([*firsts, *spread]))[:count])

"""A session as the workbench shows it. These only draw; the session computes."""

from collections.abc import Callable

from vistx.views.workbench import (
    batches,
    compare,
    export,
    findings,
    inspector,
    model,
    overview,
    steps,
    summary,
)

TABS = {
    "overview": overview.draw,
    "steps": steps.draw,
    "compare": compare.draw,
    "batches": batches.draw,
    "model": model.draw,
    "export": export.draw,
}

# What would hold up an edit. A view leaves a data-later element, for which the page then asks.
SLOW_PARTS: dict[str, Callable[..., object]] = {
    "findings": findings.panel,
    "check_all": findings.check_all,
    "evidence": findings.evidence,
    "seeds": steps.seeds,
    "measure": summary.measure,
    "output": model.output,
    "ways": model.ways,
    "verdict": model.verdict,
    "times": model.times,
    "backward": model.backward,
    "slot": batches.slot,
    "scatter": batches.scatter,
    "curves": batches.curves,
    "download": export.download,
}
QUICK_PARTS: dict[str, Callable[..., object]] = {
    "preview": steps.preview,
    "inspect": inspector.inspect,
    "pixel": inspector.pixel,
}

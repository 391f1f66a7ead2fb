"""A session as the workbench shows it. These only draw; the session computes."""

from collections.abc import Callable

from . import batches, compare, data, export, findings, inspector, model, overview, steps, summary

TABS = {
    tab.__name__.rpartition(".")[2]: tab.draw
    for tab in (overview, data, steps, compare, batches, model, export)
}

Part = Callable[..., object]
"""The page asks for one by the name of its function."""

# What would hold up an edit. A view leaves a data-later element, for which the page then asks.
SLOW_PARTS: list[Part] = [summary.measure, steps.seeds, steps.item, export.download]
SLOW_PARTS += [data.scan, data.name_files, data.listed]
SLOW_PARTS += [findings.findings, findings.fix, findings.check_all, findings.evidence]
SLOW_PARTS += [batches.slot, batches.collated, batches.scatter, batches.curves]
SLOW_PARTS += [model.output, model.ways, model.verdict, model.times, model.backward]
QUICK_PARTS: list[Part] = [data.tiles, steps.preview, inspector.inspect, inspector.pixel]

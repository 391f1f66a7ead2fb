"""Trace the items of a folder or a dataset, each under a seed of its own."""

from dataclasses import dataclass

from vistx._compat import cached_property
from vistx.data.items import Item, Items
from vistx.data.randomness import image_seed
from vistx.images.depth import Range
from vistx.images.files import UnreadableError, reading_under
from vistx.limits import LOCAL, Limits
from vistx.pipelines.pipeline import Pipeline
from vistx.steps.effects import Transform
from vistx.tracing.advance import describe_error
from vistx.tracing.stage import Stage
from vistx.tracing.trace import Trace, first_stage, trace_from


@dataclass(frozen=True)
class Tracer:
    """All that decides the traces, so it is also the key of what is computed from them."""

    items: Items
    pipeline: Pipeline
    seed: int = 0
    value_range: Range | None = None
    limits: Limits = LOCAL

    @cached_property
    def steps(self) -> list[Transform]:
        return [step.build() for step in self.pipeline.enabled_steps]

    def item(self, index: int) -> Item:
        return self.items.opened(index, self.pipeline.input, self.value_range)

    def trace(self, index: int) -> Trace:
        first = input_stage(self.item(index), self.seed, self.limits)
        return trace_from(first, self.steps, self.limits)


def input_stage(item: Item, seed: int, limits: Limits) -> Stage:
    seed = image_seed(seed, item.name)
    try:
        with reading_under(limits):
            return first_stage(*item.read(seed), seed)
    except UnreadableError as error:
        reason = error.reason
    except Exception as error:  # a dataset may raise anything
        reason = describe_error(error, limits)
    return Stage("input", error=f"cannot read {item.name}: {reason}")

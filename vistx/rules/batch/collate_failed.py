"""collate-failed: the DataLoader cannot make a batch of its items."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from vistx.capture.dataset.code import users_line
from vistx.capture.failures import describe_error
from vistx.capture.running import name_of
from vistx.records.finding import Level
from vistx.rules.batch.checked_batch import CheckedBatch
from vistx.rules.batch.collating import collate_name, has_default_collate
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.violation import Occurrences, Violation


@dataclass(frozen=True)
class _CollateError:
    """This case separates a collate function's errors by type, so that each gets a finding."""

    type_name: str


class CollateFailed(Rule):
    """This rule calls the loader's collate function on each batch, and reports any error."""

    code = "collate-failed"
    level = Level.ERROR
    scope = Scope.BATCH
    docs = Docs(
        summary="A `DataLoader`'s collate function raises on one of its batches.",
        finds="The collate function raises on a batch that the loader draws in its first epoch.",
        why="Training stops at the first batch that has such items, which may be a late one.",
        example="""
            import torch, vistx
            from torch.utils.data import DataLoader

            box = [4.0, 4.0, 20.0, 20.0]
            items = [(torch.rand(3, 32, 32), torch.tensor([box] * count)) for count in (1, 2)]
            findings = vistx.diagnose(DataLoader(items, batch_size=2))
        """,
        fix="""
            loader = DataLoader(items, batch_size=2, collate_fn=vistx.pad_collate)
            findings = vistx.diagnose(loader)
        """,
        leaves_alone="""
            Images that the default collate function cannot stack. They are `sizes-differ`,
            `channel-mismatch` or, if they are PIL images, `step-failed`.
        """,
    )

    def check_batch(self, batch: CheckedBatch) -> Iterator[Occurrences]:
        error = batch.collated.error
        if error is None:
            return
        tracer = batch.tracer
        fix = "Change the collate function so that it takes these items."
        if has_default_collate(tracer):
            if not _can_stack_images(batch):
                return  # other rules report images that cannot be stacked
            fix = (
                "It stacks every part of an item, so give those of varying length, such as boxes, "
                "to collate_fn=vistx.pad_collate or to one of your own."
            )
        step = _raising_module(error) or collate_name(tracer)
        first_line, _, _ = describe_error(error, tracer.limits).partition("\n")
        message = f"{step} fails on a batch: {first_line.rstrip('.: ')}."
        case = _CollateError(type(error).__name__)
        where = users_line(error)
        violation = Violation(CollateFailed, None, message, fix, case=case, step=step, where=where)
        yield Occurrences(violation, [member.index for member in batch.members])


def _can_stack_images(batch: CheckedBatch) -> bool:
    """Return whether each image has one shape in all the members, and none is a PIL image."""
    for shapes in zip(*(member.shapes for member in batch.members), strict=False):
        if None in shapes or len(set(shapes)) > 1:
            return False
    return True


def _raising_module(error: BaseException) -> str:
    """Return the name of the innermost module that the error came through, such as CutMix."""
    name = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner = frame.f_locals.get("self")
        if isinstance(owner, nn.Module):
            name = name_of(owner)
    return name

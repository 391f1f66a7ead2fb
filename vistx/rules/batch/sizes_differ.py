"""sizes-differ: the results of different items have different sizes."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import chain

from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

from vistx.records.finding import Level
from vistx.rules.advice import Advice, FittingStep
from vistx.rules.checked_set import CheckedSet, OutputShapes
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.violation import Occurrences, Violation
from vistx.wording import format_shape

_LOADER_TAKES_THEM = (
    "Your DataLoader takes that. vistx plan tells how much of its batches is padding."
)


class SizesDiffer(Rule):
    """This rule counts each output's distinct sizes, and asks whether a loader must stack them."""

    code = "sizes-differ"
    level = Level.NOTE
    scope = Scope.SET
    docs = Docs(
        summary="The results differ in size from item to item.",
        finds="""
            An image has another size in some items than in others. It is an error if a
            `DataLoader` with the default collate function would have to stack them.
        """,
        why="A batch is one tensor, so such images must be resized or padded before they make one.",
        example="""
            import torch, vistx
            from torch.utils.data import DataLoader

            images = [torch.rand(3, 32, 32), torch.rand(3, 32, 40)]
            findings = vistx.diagnose(DataLoader(images, batch_size=2))
        """,
        fix="""
            letterbox = vistx.transforms.Letterbox(32)
            findings = vistx.diagnose(letterbox, DataLoader(images, batch_size=2))
        """,
        leaves_alone="""
            The images of one item that differ from each other, as global and local crops do, or a
            small image and its enlargement.
        """,
    )

    def check_set(self, checked: CheckedSet) -> Iterator[Occurrences]:
        fix = ""  # worded once for all the outputs, since that traces an item again
        for results in checked.results:
            counts = Counter(map(tuple, results.sizes.tolist()))
            if len(counts) == 1:
                continue
            (usual, _), (other, _) = counts.most_common(2)
            message = (
                f"The results have {len(counts):,} different sizes, such as {format_shape(usual)} "
                f"and {format_shape(other)}"
            )
            if checked.stacks_by_default and sizes_can_meet(results):
                fix = fix or _how_to_batch(results)
                message += ", which your DataLoader cannot stack."
                violation = Violation(SizesDiffer, None, message, fix, level=Level.ERROR)
            elif checked.loader is None:
                fix = fix or _how_to_batch(results)
                violation = Violation(SizesDiffer, None, f"{message}.", fix)
            else:
                violation = Violation(SizesDiffer, None, f"{message}.", _LOADER_TAKES_THEM)
            is_unusual = (results.sizes != usual).any(1)
            yield results.where(is_unusual).having(violation)

    def finding_key(self, violation: Violation) -> Hashable:
        """Make one finding of all the outputs whose violations have the same level."""
        return violation.severity


def _how_to_batch(results: OutputShapes) -> str:
    advice = Advice(results.first_trace)
    return advice.with_mask_advice(
        "Batch them with collate_fn=vistx.pad_collate and run vistx.exact(model), or end the "
        f"pipeline with a step of one size, such as {advice.name(FittingStep.LETTERBOX)}."
    )


def sizes_can_meet(results: OutputShapes) -> bool:
    """Return whether results of different sizes can be in one batch. Without a loader they can."""
    tracer = results.tracer
    loader = tracer.items.loader
    if loader is None:
        return True
    batches = tracer.items.batches(tracer.seed)
    if not batches:
        return False
    sizes = [tuple(size) for size in results.sizes.tolist()]
    size_by_index = dict(zip(results.indices.tolist(), sizes, strict=True))
    if type(loader.batch_sampler) is BatchSampler and (loader.batch_size or 1) > 1:
        # In another epoch, any two of the items that the sampler draws may meet.
        if type(loader.sampler) in (SequentialSampler, RandomSampler):
            drawn = list(size_by_index)
        else:
            drawn = list(chain.from_iterable(batches))
        batches = [drawn]
    for batch in batches:
        batch_sizes = {size_by_index[index] for index in batch if index in size_by_index}
        if len(batch_sizes) > 1:
            return True
    return False

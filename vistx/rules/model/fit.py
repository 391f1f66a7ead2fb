"""Which image of the items the model takes, and which of its shapes the model refuses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from vistx._compat import cached_property
from vistx.errors import VistxError
from vistx.models.needs import Needs
from vistx.models.runner import Runner
from vistx.models.shapes import ShapeProbe
from vistx.rules import edits
from vistx.rules.advice import Advice, FittingStep
from vistx.rules.checked_set import CheckedSet, Results
from vistx.rules.rule import Rule
from vistx.rules.violation import Occurrences, Violation
from vistx.wording import format_shape

# Up to so many different sizes are each tried on a model that has a largest size.
_FEW_SIZES = 64
# In pixels. A side that is further past the largest is tried as if it were this far.
_FAR_BEYOND = 64


@dataclass(frozen=True)
class ModelFit:
    """A model, and the output of the items that it is taken to be given.

    Attributes:
        runner: The model.
        results: The main image, unless only another has the model's channels.
        is_for_main_image: Whether that is the main image.
        takes_several: Whether only several images together have the model's channels.
    """

    runner: Runner
    results: Results
    is_for_main_image: bool = True
    takes_several: bool = False

    @property
    def probe(self) -> ShapeProbe:
        return self.runner.probe

    @cached_property
    def wrong_channels(self) -> Results:
        """The results with a number of channels that the model does not take."""
        if self.takes_several or not self.probe.has_run:
            return self._none
        return self.results.where(~has_channels_for(self.probe, self.results))

    @cached_property
    def wrong_sizes(self) -> Results:
        """The results with a size that the model does not take."""
        needs = self.probe.needs if self.probe.has_run else None
        if not needs:
            return self._none
        suspects = self.results.where(~needs.takes(self.results.sizes))
        sizes = suspects.sizes
        if not needs.is_bounded or len(np.unique(self.results.sizes, axis=0)) >= _FEW_SIZES:
            sizes = _smallest_alike(sizes, needs)
        takes = cache(partial(takes_size, self.probe))
        return suspects.where(np.array([not takes(tuple(size)) for size in sizes.tolist()], bool))

    @property
    def _none(self) -> Results:
        return self.results.where(np.zeros(0, int))

    def refusal(
        self, rule: type[Rule], refused: Results, step: FittingStep, **argument: object
    ) -> Occurrences:
        """Return that the model refuses these sizes, and advise a last step with one argument."""
        needs = self.probe.needs
        assert needs
        message = (
            f"{self.probe.name} takes {needs}, but the result is {format_shape(refused.sizes[0])}."
        )
        if bool(needs.height.most) != bool(needs.width.most):
            fix = "Resize each image to fit that, and keep its aspect ratio."
            return refused.having(Violation(rule, None, message, fix))
        if needs.is_bounded:
            step = FittingStep.LETTERBOX
            argument = {"size": least_size(needs)}
        advice = Advice(refused.first_trace)
        fix = f"End the pipeline with {advice.call(step, *argument.values())}."
        edit = edits.insert(f"vistx.{step.value}", **argument, fill="border")
        return refused.having(advice.fitted(Violation(rule, None, message, fix, edit=edit)))


def model_fit(checked: CheckedSet) -> ModelFit | None:
    """Return None if there is no model, or no still image to hold against it."""
    runner = checked.runner
    if not runner or not checked.results or checked.tracer.pipeline.input == "clip":
        return None
    main, *others = checked.results
    probe = runner.probe
    if not others or not probe.has_run or has_channels_for(probe, main).any():
        return ModelFit(runner, main)
    for other in others:
        if not other.holds_measurements and has_channels_for(probe, other).all():
            return ModelFit(runner, other, is_for_main_image=False)
    return ModelFit(runner, main, takes_several=_add_up_to(probe.channels, checked.results))


def _add_up_to(channels: int, images: Sequence[Results]) -> bool:
    """Return whether two or more images have so many channels together, as two frames have six."""
    alone = set[int]()
    together = set[int]()
    for results in images:
        own = int(results.channels[0])
        together |= {total + own for total in alone | together}
        alone.add(own)
    return channels in together


def least_size(needs: Needs) -> int | tuple[int, int]:
    """Return the smallest size that a model takes, as one number if it is square."""
    height, width = needs.least
    return height if height == width else (height, width)


def has_channels_for(probe: ShapeProbe, results: Results) -> np.ndarray:
    """Return whether the model takes the channels of each result."""
    counts = np.unique(results.channels).tolist()
    return np.isin(results.channels, [count for count in counts if probe.takes_channels(count)])


def takes_size(probe: ShapeProbe, size: tuple[int, ...]) -> bool:
    try:
        probe.shapes(size)
    except VistxError:
        return False
    return True


def _smallest_alike(sizes: np.ndarray, needs: Needs) -> np.ndarray:
    """Shrink each size to one that fails for the same reason, so that few need trying.

    Beyond the least side that a model takes, a side matters only by its remainder.
    """
    alike = sizes.copy()
    for axis, sides in enumerate([needs.height, needs.width]):
        beyond = np.maximum(sizes[:, axis] - (sides.most or sides.least), 0)
        kept = np.minimum(beyond, _FAR_BEYOND) if sides.most else beyond % sides.multiple
        alike[:, axis] -= beyond - kept
    return alike

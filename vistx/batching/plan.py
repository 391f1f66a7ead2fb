"""Plan batches from sizes alone."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vistx._compat import cached_property
from vistx.batching.problem import Groups, Ints, Problem, join
from vistx.batching.strategies import STRATEGIES, solve
from vistx.errors import VistxError, check_choice, check_int

_LONGEST_SIDE = 2**24
# Relative noise on the sizes when shuffling. More mixes better and pads more: docs/batching.md.
_JITTER = 0.018


@dataclass(frozen=True, repr=False)
class BatchPlan:
    """Which images go together, and what that costs. In a notebook it draws itself.

    Attributes:
        batches: The indices of each batch's images.
        shapes: The (height, width) to which each batch is padded.
        waste: Padding as a share of all pixels.
        oversized: The images that are over `max_pixels` even alone. Each has a batch to itself.
    """

    batches: list[list[int]]
    shapes: list[tuple[int, int]]
    waste: float
    oversized: list[int]
    _sizes: Ints | None = field(default=None, compare=False)  # (2, N), to draw it by

    def __len__(self) -> int:
        return len(self.batches)

    def __repr__(self) -> str:
        over = f", {len(self.oversized)} alone and over max_pixels" if self.oversized else ""
        return f"BatchPlan({len(self)} batches, {self.waste:.1%} padding{over})"

    def _repr_html_(self) -> str:
        from vistx.views.notebook import plan_html

        return plan_html(self)


def plan_batches(
    sizes: Any,
    batch_size: int | None = None,
    *,
    max_pixels: int | None = None,
    strategy: str = "tight",
    multiple: int = 1,
    seed: int = 0,
) -> BatchPlan:
    """Put every image in one batch.

    Args:
        sizes: The (height, width) of each image, as a list or an (N, 2) array.
        batch_size: The most images in a batch. Give this, `max_pixels` or both.
        max_pixels: The most pixels, N × H × W, in a padded batch.
        strategy: "tight", "sorted", "area", "aspect", "random" or "sequential".
        multiple: The padded height and width are rounded up to it.
        seed: Fixes the plan.

    Returns:
        A BatchPlan.
    """
    planner = Planner(sizes, batch_size, max_pixels, strategy, multiple)
    return planner.describe(planner.group(check_int("seed", seed, minimum=0)))


class Planner:
    """Checked arguments, from which any number of plans can be made."""

    def __init__(
        self,
        sizes: Any,
        batch_size: int | None,
        max_pixels: int | None,
        strategy: str,
        multiple: int,
    ) -> None:
        if batch_size is None and max_pixels is None:
            raise VistxError("give batch_size, max_pixels or both, got neither")
        if isinstance(max_pixels, float) and max_pixels.is_integer():
            max_pixels = int(max_pixels)  # budgets are often written as 4e6
        self.batch_size = None if batch_size is None else check_int("batch_size", batch_size)
        self.max_pixels = None if max_pixels is None else check_int("max_pixels", max_pixels)
        self.strategy = check_choice("strategy", strategy, STRATEGIES)
        self.multiple = check_int("multiple", multiple)
        self.sizes = _check_sizes(sizes)

    @cached_property
    def problem(self) -> Problem:
        rounded = -(-self.sizes // self.multiple) * self.multiple
        count = max(1, rounded.shape[1])
        batch_size = min(self.batch_size or count, count)
        return Problem(rounded, np.log(self.sizes), batch_size, self.max_pixels)

    def group(self, seed: int, *, members: Ints | None = None, shuffle: bool = False) -> Groups:
        """Batches of `members`, or of all images. With `shuffle`, each seed mixes them anew."""
        members = np.arange(len(self.problem)) if members is None else members
        rng = np.random.default_rng([seed, 1])
        if shuffle:
            members = rng.permutation(members)
        # The simple orders end a batch at an image that is over the budget; tight sets it aside.
        is_aside = self._is_over[members] & (self.strategy == "tight")
        alone, members = members[is_aside], members[~is_aside]
        groups = [Groups(alone, np.ones_like(alone))]
        if len(members):
            problem = self.problem.subset(members)
            if shuffle:
                problem.keys[:] += rng.normal(0, _JITTER, problem.keys.shape)
            found = solve(problem, self.strategy, seed, fresh=shuffle)
            groups.append(Groups(members[found.members], found.counts))
        return join(groups)

    def describe(self, batches: Groups) -> BatchPlan:
        padded = self.problem.costs(batches).sum()
        real = self.sizes[:, batches.members].prod(axis=0).sum(dtype=float)
        shapes = [(height, width) for height, width in self.problem.boxes(batches).T.tolist()]
        waste = float(1 - real / padded) if padded else 0.0
        oversized = np.sort(batches.members[self._is_over[batches.members]]).tolist()
        return BatchPlan(batches.lists(), shapes, waste, oversized, self.sizes)

    @cached_property
    def _is_over(self) -> Any:
        return self.problem.sizes.prod(axis=0) > (self.max_pixels or np.inf)


def _check_sizes(sizes: Any) -> Ints:
    usage = "sizes must be (height, width) pairs of positive whole numbers"
    if hasattr(sizes, "transform") and not hasattr(sizes, "__array__"):
        raise VistxError(f"{usage}, as vistx.image_sizes(dataset) gives, got a dataset")
    try:
        array = np.asarray(sizes if hasattr(sizes, "__len__") else list(sizes), dtype=float)
    except (TypeError, ValueError) as error:
        raise VistxError(f"{usage}, got something else: {error}") from error
    if array.shape == (0,):
        array = array.reshape(0, 2)
    if array.ndim != 2 or array.shape[1] != 2:
        raise VistxError(f"{usage}, got an array of shape {array.shape}")
    is_good = ((array >= 1) & (array <= _LONGEST_SIDE) & (array == array.round())).all(axis=1)
    if not is_good.all():
        index = int(is_good.argmin())
        height, width = array[index]
        raise VistxError(
            f"{usage} up to {_LONGEST_SIDE:,}, got ({height:g}, {width:g}) at index {index}"
        )
    return np.ascontiguousarray(array.T, dtype=np.int64)

"""Plan which images share a batch, from their sizes alone.

Inside the package, batches are `Groups`, which store image indices end to end: the batches [0, 2]
and [1, 3, 5] are `members` [0, 2, 1, 3, 5] with `counts` [2, 3]. Users get a `BatchPlan`.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vistx._compat import cached_property
from vistx.batching.problem import Bools, Groups, Ints, Problem, concatenate_groups, round_up_sizes
from vistx.batching.strategies import STRATEGIES, run_strategy
from vistx.errors import VistxError, check_choice, check_int

# Up to this height and width, an image's area is exact as an int64 and as a float64.
MAX_SIDE = 2**24
# Shuffling puts this much relative noise on the sizes by which images are sorted. More noise mixes
# better and pads more; docs/batching.md has the figures.
SHUFFLE_NOISE = 0.018
# Appended to the seed, this gives shuffling different random numbers from the strategy's.
SHUFFLE_STREAM = 1


@dataclass(frozen=True, repr=False)
class BatchPlan:
    """The images of each batch, and the padding that they need.

    In a notebook it is shown as a chart.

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
    _sizes: Ints | None = field(default=None, compare=False)  # (2, N), for the chart

    def __len__(self) -> int:
        return len(self.batches)

    def __repr__(self) -> str:
        summary = f"{len(self)} batches, {self.waste:.1%} padding"
        if self.oversized:
            summary += f", {len(self.oversized)} alone and over max_pixels"
        return f"BatchPlan({summary})"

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
    """Split the images into batches that need little padding.

    Args:
        sizes: The (height, width) of each image, as a list or an (N, 2) array.
        batch_size: The most images in a batch. Give this, `max_pixels` or both.
        max_pixels: The most pixels, N × H × W, in a padded batch.
        strategy: "tight" searches for the least padding. The others fill batches in some order:
            "sorted" by height and then width, "area" by area, "aspect" by groups of aspect ratio,
            "random" at random, and "sequential" as given.
        multiple: The padded height and width are rounded up to a multiple of this.
        seed: The same seed gives the same plan.

    Returns:
        A BatchPlan.
    """
    planner = Planner(sizes, batch_size, max_pixels, strategy, multiple)
    batches = planner.make_batches(check_int("seed", seed, minimum=0))
    return planner.describe(batches)


class Planner:
    """The checked arguments of `plan_batches`, from which a plan can be made for any seed.

    Attributes:
        sizes: (2, N) the heights and the widths as they were given, not rounded up.
    """

    def __init__(
        self,
        sizes: object,
        batch_size: int | None,
        max_pixels: int | None,
        strategy: str,
        multiple: int,
    ) -> None:
        if batch_size is None and max_pixels is None:
            raise VistxError("give batch_size, max_pixels or both, got neither")
        if batch_size is not None:
            batch_size = check_int("batch_size", batch_size)
        if isinstance(max_pixels, float) and max_pixels.is_integer():
            max_pixels = int(max_pixels)  # budgets are often written as 4e6
        if max_pixels is not None:
            max_pixels = check_int("max_pixels", max_pixels)
        self.batch_size = batch_size
        self.max_pixels = max_pixels
        self.strategy = check_choice("strategy", strategy, STRATEGIES)
        self.multiple = check_int("multiple", multiple)
        self.sizes = _check_sizes(sizes)

    @cached_property
    def problem(self) -> Problem:
        """Return the sizes and the limits in the form that the strategies take."""
        longest_batch = max(1, self.sizes.shape[1])  # all images
        return Problem(
            sizes=round_up_sizes(self.sizes, self.multiple),
            keys=np.log(self.sizes),  # to sort by; noise on a logarithm is relative to the size
            batch_size=min(self.batch_size or longest_batch, longest_batch),
            max_pixels=self.max_pixels,
        )

    def make_batches(
        self, seed: int, *, members: Ints | None = None, shuffle: bool = False
    ) -> Groups:
        """Run the strategy, and return its batches.

        Args:
            seed: The seed of all random draws.
            members: The indices of the images to put in batches. The default is all images.
            shuffle: Whether to add noise, so that each seed puts different images together.
        """
        if members is None:
            members = np.arange(len(self.problem))
        rng = np.random.default_rng([seed, SHUFFLE_STREAM])
        if shuffle:
            members = rng.permutation(members)

        # "tight" requires that every image fits the budget, so larger ones are set aside first, in
        # batches of one. The other strategies give such an image a batch when they come to it.
        is_set_aside = self._is_over[members] & (self.strategy == "tight")
        set_aside = members[is_set_aside]
        members = members[~is_set_aside]
        parts = [Groups(set_aside, counts=np.ones_like(set_aside))]

        if len(members):
            problem = self.problem.subset(members)  # a copy
            if shuffle:
                problem.keys[:] += rng.normal(0, SHUFFLE_NOISE, problem.keys.shape)
            batches = run_strategy(problem, self.strategy, seed, shuffle=shuffle)
            # The subset numbers its images from 0, so they are mapped back to the user's indices.
            parts.append(Groups(members[batches.members], batches.counts))
        return concatenate_groups(parts)

    def describe(self, batches: Groups) -> BatchPlan:
        """Return the batches as a BatchPlan, with their padded shapes and their waste."""
        padded_pixels = self.problem.costs(batches).sum()
        real_pixels = self.sizes[:, batches.members].prod(axis=0).sum(dtype=float)
        heights, widths = self.problem.padded_sizes(batches).tolist()
        oversized = batches.members[self._is_over[batches.members]]
        return BatchPlan(
            batches=batches.to_lists(),
            shapes=list(zip(heights, widths, strict=True)),
            waste=float(1 - real_pixels / padded_pixels) if padded_pixels else 0.0,
            oversized=np.sort(oversized).tolist(),
            _sizes=self.sizes,
        )

    @cached_property
    def _is_over(self) -> Bools:
        """Return the (N,) mask of the images that exceed `max_pixels` even alone."""
        return self.problem.sizes.prod(axis=0) > (self.max_pixels or np.inf)


def _check_sizes(sizes: Any) -> Ints:
    """Return the user's (height, width) pairs as a (2, N) array, or raise."""
    usage = "sizes must be (height, width) pairs of positive whole numbers"
    is_dataset = hasattr(sizes, "transform") and not hasattr(sizes, "__array__")
    if is_dataset:
        raise VistxError(f"{usage}, as vistx.image_sizes(dataset) gives, got a dataset")
    try:
        if not hasattr(sizes, "__len__"):
            sizes = list(sizes)  # NumPy does not read an iterator
        array = np.asarray(sizes, dtype=float)
    except (TypeError, ValueError) as error:
        raise VistxError(f"{usage}, got something else: {error}") from error

    if array.shape == (0,):
        array = array.reshape(0, 2)
    if array.ndim != 2 or array.shape[1] != 2:
        raise VistxError(f"{usage}, got an array of shape {array.shape}")

    is_valid_side = (array >= 1) & (array <= MAX_SIDE) & (array == array.round())  # (N, 2)
    is_valid_size = is_valid_side.all(axis=1)
    if not is_valid_size.all():
        index = int(is_valid_size.argmin())
        height, width = array[index]
        raise VistxError(
            f"{usage} up to {MAX_SIDE:,}, got ({height:g}, {width:g}) at index {index}"
        )
    return np.ascontiguousarray(array.T, dtype=np.int64)

"""Work out how much a plan pads, and which batches and images cause it.

A *plan* has the image indices of each batch, and the (height, width) to which it is padded.

The batches are kept as `Groups`. The batches [0, 2] and [1, 3, 4] are the image indices `members`
[0, 2, 1, 3, 4], with `counts` [2, 3], `starts` [0, 2] and `group_ids` [0, 0, 1, 1, 1].
"""

from collections.abc import Hashable, Sequence

import numpy as np

from vistx._compat import cached_property
from vistx.batching.plan import BatchPlan
from vistx.batching.problem import Floats, Groups, Ints, round_up_sizes


class PlanAnalysis:
    """The padding of a plan, broken down by batch and by image, and how well it mixes classes.

    In the shapes below, B is the number of batches and N the number of images.

    Args:
        plan: The plan to analyse.
        sizes: The (height, width) of each image.
        multiple: The multiple to which the plan rounds its heights and widths up.
    """

    def __init__(
        self, plan: BatchPlan, sizes: Sequence[tuple[int, int]], multiple: int = 1
    ) -> None:
        self.plan = plan
        self._multiple = multiple
        self._sizes: Ints = np.array(sizes, dtype=np.int64).reshape(-1, 2).T  # (2, N)
        self._batches = Groups.from_lists(plan.batches)

    @cached_property
    def pixels(self) -> Ints:
        """Return the (B,) number of pixels in each padded batch."""
        return np.prod(self.plan.shapes, axis=1) * self._batches.counts

    @cached_property
    def padding(self) -> Ints:
        """Return the (B,) number of pixels of padding in each batch."""
        member_areas = self._sizes.prod(axis=0)[self._batches.members]
        real_pixels = np.add.reduceat(member_areas, self._batches.starts)
        return self.pixels - real_pixels

    @property
    def wastes(self) -> Floats:
        """Return the (B,) share of each batch that is padding."""
        return self.padding / self.pixels

    @cached_property
    def batch_of(self) -> Ints:
        """Return the (N,) index of each image's batch, or -1 if the image is in no batch."""
        batch_ids = np.full(self._sizes.shape[1], -1)
        batch_ids[self._batches.members] = self._batches.group_ids
        return batch_ids

    def worst_batches(self, count: int) -> list[int]:
        """Return the indices of up to `count` padded batches, those with the most padding first."""
        worst = np.argsort(-self.padding, kind="stable")[:count]
        return worst[self.padding[worst] > 0].tolist()

    def outliers(self, count: int) -> list[tuple[int, float]]:
        """Return up to `count` images that force the most padding on the rest of their batch.

        In a batch of 100×100, 100×100 and 100×300, the wide image forces 100×200 pixels of padding
        on each of the other two. That is all of the padding, so the result is [(2, 1.0)]. An
        image forces what removing it alone would save, so two equally wide images force nothing.

        Returns:
            For each image, its index and the share of the plan's padding that it forces.
        """
        batches = self._batches
        batch_ids = batches.group_ids
        # From here on, each array is indexed by position in `batches.members`.
        heights, widths = round_up_sizes(self._sizes[:, batches.members], self._multiple)
        padded_areas = (self.pixels // batches.counts)[batch_ids]
        areas_without = _max_of_others(heights, batches) * _max_of_others(widths, batches)
        num_others = (batches.counts - 1)[batch_ids]
        forced_padding = (padded_areas - areas_without) * num_others

        total_padding = self.padding.sum()
        outliers = []
        for position in np.argsort(-forced_padding, kind="stable")[:count]:
            if forced_padding[position] > 0:
                share = float(forced_padding[position] / total_padding)
                outliers.append((int(batches.members[position]), share))
        return outliers

    def label_mix(self, labels: Sequence[Hashable]) -> tuple[float, float]:
        """Return the mean number of classes in a batch, and the share of batches with only one.

        A batch of one image could not be mixed, so the share counts it among the mixed batches.
        """
        class_counts = np.zeros(len(self.plan), np.int64)
        for number, batch in enumerate(self.plan.batches):
            class_counts[number] = len({labels[index] for index in batch})
        is_unmixed = (class_counts == 1) & (self._batches.counts > 1)
        return float(class_counts.mean()), float(is_unmixed.mean())


def _max_of_others(lengths: Ints, batches: Groups) -> Ints:
    """Return for each member the greatest of `lengths` among the other members of its batch.

    `lengths[i]` belongs to `batches.members[i]`. In one batch, [100, 100, 300] gives
    [300, 300, 100]. For a member that is alone in its batch, the value means nothing.
    """
    batch_ids = batches.group_ids
    ascending = lengths[np.lexsort((lengths, batch_ids))]  # sorted within each batch
    last_positions = batches.starts + batches.counts - 1
    longest = ascending[last_positions][batch_ids]
    second_longest = ascending[last_positions - 1][batch_ids]
    return np.where(lengths == longest, second_longest, longest)

"""Which images are selected and in what order, from what is known of the set so far."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from vistx._compat import cached_property
from vistx.analysis.dataset_stats import DatasetStats
from vistx.analysis.tracer import Tracer
from vistx.data.scans import Headers, IncrementalScan, Modes
from vistx.session.checks import WholeCheck
from vistx.session.settings import Filter, Sort


class FileNames(IncrementalScan):
    """Learn the names of a watched dataset's files, which only running each item shows."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        super().__init__(len(tracer.items) if tracer.items.is_watched else 0)

    def unknown(self) -> np.ndarray:
        """Return the indices of the items that have not been run, here or elsewhere."""
        waiting = self._order[self.count :].tolist()
        return np.array([index for index in waiting if self._is_unnamed(index)], int)

    def _visit(self, index: int) -> None:
        if self._is_unnamed(index):
            self._tracer.trace(index, full_trace=False)

    def _is_unnamed(self, index: int) -> bool:
        items = self._tracer.items
        return not items[index].path and items.name(index) == items[index].name


class Catalog:
    """What is known of a set whatever its pipeline."""

    def __init__(self, tracer: Tracer) -> None:
        self._items = tracer.items
        self.headers = Headers(tracer.items)
        self.file_names = FileNames(tracer)

    @cached_property
    def _folded_names(self) -> list[str]:
        return [name.casefold() for name in self._items.names]

    def named(self, text: str) -> np.ndarray:
        if self._items.is_watched:  # it learns its names as it runs
            vars(self).pop("_folded_names", None)
        text, names = text.casefold(), self._folded_names
        return np.fromiter((text in name for name in names), bool, len(names))

    @cached_property
    def classes(self) -> tuple[dict[str, int], np.ndarray]:
        """Those of its folders: each one's count by its name, and each image's place among them."""
        counts = Counter(self._items.labels)
        known = [label for label, _ in counts.most_common() if label is not None]
        places: dict[Hashable, int] = {label: place for place, label in enumerate(known)}
        numbers = np.array([places.get(label, -1) for label in self._items.labels])
        return {self._items.class_name(label): counts[label] for label in known}, numbers


class Columns(NamedTuple):
    """Columns with a value for each image. NaN is not known, and passes no filter."""

    catalog: Catalog
    survey: DatasetStats
    check: WholeCheck | None

    @property
    def version(self) -> Hashable:
        return self, self.catalog.headers.count, self.survey.count

    def sizes(self, stage: str) -> np.ndarray:
        if stage == "before":
            return _either(self.survey.before.sizes, self.catalog.headers.sizes)
        shapes = _unless_zero(self.check.aggregator.shapes[:, 1:]) if self.check else None
        return _either(self.survey.after.sizes, shapes)

    def column(self, name: str, stage: str) -> np.ndarray:
        if name == "padding":
            return 100 * _either(
                self.survey.paddings, self.check.aggregator.paddings if self.check else None
            )
        if name == "objects":
            return getattr(self.survey, stage).objects
        heights, widths = self.sizes(stage).T
        if name == "side":
            return np.maximum(heights, widths)
        return (widths / heights.astype(float)).round(2) if name == "aspect" else heights * widths

    def objects(self, stage: str) -> tuple[np.ndarray, np.ndarray]:
        """The side of each, in whole pixels, and its image."""
        facts = getattr(self.survey, stage)
        # Of copies, since an array that lends its memory cannot grow.
        sides = np.array(facts.object_sides[:]).round()
        return sides, np.array(facts.owners[: len(sides)], int)

    @property
    def modes(self) -> Modes:
        return self.catalog.headers.modes if self.catalog.headers.total else self.survey.modes

    @property
    def class_counts(self) -> dict[str, int]:
        return self.catalog.classes[0] or dict(self.survey.class_counts.most_common())

    def of_class(self, name: str) -> np.ndarray:
        counts, numbers = self.catalog.classes
        if name in counts:
            return numbers == list(counts).index(name)
        return self._marked(self.survey.holders.get(name, [])[:])

    def order(self, wanted: Filter, show: str, sort: Sort) -> np.ndarray:
        is_kept = np.ones(self.survey.total, bool)
        if text := wanted.name_part.strip():
            is_kept &= self.catalog.named(text)
        if wanted.of_class:
            is_kept &= self.of_class(wanted.of_class)
        if wanted.mode:
            numbers = [n for n, name in enumerate(self.modes.names) if name == wanted.mode]
            is_kept &= np.isin(self.modes.numbers, numbers)
        for name, (low, high) in wanted.ranges.items():
            if name == "object_side":
                sides, owners = self.objects(wanted.stage)
                is_kept &= self._marked(owners[(sides >= low) & (sides <= high)])
            else:
                values = self.column(name, wanted.stage)
                is_kept &= (values >= low) & (values <= high)
        if self.check and (shown := self.check.images_with(show)):
            is_kept &= self._marked(shown)
        kept = np.flatnonzero(is_kept)
        keys = self._keys(sort, wanted.stage)
        return kept if keys is None else kept[np.argsort(keys[kept], kind="stable")]

    def unjudged(self, wanted: Filter, sort: Sort) -> int:
        """How many images a filter or the order needs to know more of."""
        names = {*wanted.ranges, sort.lstrip("-")} | ({"mode"} if wanted.mode else set())
        names |= {"class"} if wanted.of_class else set()
        names -= {"", "findings", *["class"] * bool(self.catalog.classes[0])}
        headers, is_after = self.catalog.headers, wanted.stage == "after"
        of_sizes = {"side", "aspect", "area"}
        in_headers = {"mode", *(() if is_after else of_sizes)} if headers.total else set()
        in_check = {"padding", "largest", "smallest", *(of_sizes if is_after else ())}
        names -= in_check if self.check else set()
        if names - in_headers:
            return self.survey.total - self.survey.count
        if wanted.name_part.strip() and not self.catalog.file_names.is_done:
            return len(self.catalog.file_names.unknown())
        return headers.total - headers.count if names else 0

    def _keys(self, sort: Sort, stage: str) -> np.ndarray | None:
        match sort:
            case "":
                return None
            case "findings":
                return -self.check.gravity() if self.check else None
            case "padding":
                return -self.column("padding", stage)
            case "largest" | "smallest":
                return self.column("area", "after") * (-1 if sort == "largest" else 1)
            case "mode":
                return np.argsort(np.argsort(self.modes.names))[self.modes.numbers]
            case "class":
                return self._class_ranks()
        return self.column(sort.lstrip("-"), stage) * (-1 if sort[0] == "-" else 1)

    def _class_ranks(self) -> np.ndarray:
        """An image with several classes goes with the first by name."""
        counts, numbers = self.catalog.classes
        if counts:
            return np.append(np.argsort(np.argsort([*counts])), len(counts))[numbers]
        ranks = np.full(self.survey.total, np.nan)
        for rank, name in reversed([*enumerate(sorted(self.survey.holders))]):
            ranks[self.survey.holders[name].tolist()] = rank
        return ranks

    def _marked(self, indices: object) -> np.ndarray:
        is_marked = np.zeros(self.survey.total, bool)
        is_marked[np.array(indices, int)] = True
        return is_marked


def _either(first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    return first if second is None else np.where(np.isnan(first), second, first)


def _unless_zero(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan).astype(np.float32)

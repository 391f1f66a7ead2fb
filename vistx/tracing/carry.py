"""Give a step the targets along with the image, if it takes them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from vistx.data.rows import with_rows_kept
from vistx.data.sample import named_targets
from vistx.data.targets import recognized
from vistx.steps.adapters import adapter_of
from vistx.steps.effects import Spatial, Transform
from vistx.tracing.moves import STILL, move_between
from vistx.tracing.stage import Stage


class Carrier:
    """Calls one step as if on a bare image, and keeps what became of the targets."""

    def __init__(self, step: Transform, before: Stage) -> None:
        self._step, self._before = step, before
        self.given = adapter_of(type(step)).target_for(step, before.target, before.targets)
        self._moved: object = None
        self._kept: Sequence[int] | None = None

    def call(self, step: Callable[..., Any], image: object, target: object) -> object:
        if target is None:
            return step(image)
        result = step(image, target)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            return result
        self._moved, self._kept = result[1], getattr(step, "kept", None)
        return result[0]

    def onto(self, stage: Stage, effect: object) -> Stage:
        old, sample = self._before.sample, stage.sample
        if self._before.target is None or not (old and sample):
            return replace(stage, leaves_targets=self._before.leaves_targets)
        if self._moved is not None:
            if old.schema.keeps_rows:
                self._moved = with_rows_kept(self._step, self.given, self._moved)
            sample = recognized(replace(sample, targets=named_targets(self._moved)), like=old)
            return replace(stage, sample=sample, target=self._moved, kept=self._kept)
        is_warped = isinstance(effect, Spatial) and sample.image is not old.image
        if effect is None and sample.size == old.size:
            move = move_between(old, sample, None, is_known=False)
            is_warped = move is not None and move is not STILL
        if is_warped or sample.size != old.size:  # later steps would refuse what no longer fits
            return replace(stage, leaves_targets=True)
        return replace(stage, target=self._before.target)

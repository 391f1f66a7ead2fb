"""Seed the random generators that a dataset or a step owns, when the watcher first meets them.

Seeding torch, `random` and NumPy does not reach a step with a generator of its own, as each step of
albumentations has. These generators get their states back when the recording ends.
"""

from vistx.capture.dataset.recording import Recording
from vistx.data.randomness.generators import OwnStates
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.albumentations import seed_by_place
from vistx.steps.effects import Transform

# The seeds of one item's steps lie side by side, and this far from those of the next item's seed.
_SEED_SPACING = 1009


def seed_generators(recording: Recording, step: Transform) -> None:
    """Seed the generators of a step or a dataset, unless this recording has done so already.

    Two pipelines to which the user has given one seed, as for an image and its mask, stay in step.
    """
    if id(step) in recording.seeded:
        return
    recording.seeded.add(id(step))
    adapter = adapter_of(type(step))
    unseeded = []
    for generator in adapter.generators(step):
        if id(generator) not in recording.seeded:
            unseeded.append(generator)
    if not unseeded:
        return

    restored_by_caller = set(map(id, recording.generators))
    to_restore = (generator for generator in unseeded if id(generator) not in restored_by_caller)
    recording.cleanup.enter_context(OwnStates(to_restore))

    own_seed: int | None = len(recording.seeded)  # this differs from step to step
    if adapter.remembers_draws:
        # Only albumentations says whether the user has chosen a seed.
        own_seed = getattr(step, "seed", None)

    if own_seed is None:
        seed_by_place(step, recording.seed + len(recording.seedless_pipelines) * _SEED_SPACING)
        recording.seedless_pipelines.append(step)
    elif not recording.keeps_own_seeds:
        OwnStates(unseeded).seed(recording.seed * _SEED_SPACING + own_seed)
    recording.seeded.update(map(id, unseeded))

"""Seed the generators that a dataset or a step owns, when the run first meets them."""

from vistx.capture.dataset.run import Recording
from vistx.data.randomness.generators import OwnStates
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.albumentations import seed_by_place
from vistx.steps.effects import Transform

# The seeds of one item's steps lie side by side, and so far from those of the next seed.
_SEED_SPACING = 1009


def seed_generators(run: Recording, step: Transform) -> None:
    """Seed them for this run. Pipelines with one seed, as for an image and its mask, stay alike."""
    if id(step) in run.seeded:
        return
    run.seeded.add(id(step))
    adapter = adapter_of(type(step))
    fresh = [each for each in adapter.generators(step) if id(each) not in run.seeded]
    if not fresh:
        return
    put_back_anyway = set(map(id, run.generators))
    run.afterwards.enter_context(OwnStates(x for x in fresh if id(x) not in put_back_anyway))

    # Only albumentations says whether the user has left the seed open.
    own_seed = getattr(step, "seed", None) if adapter.remembers_draws else len(run.seeded)
    if own_seed is None:
        seed_by_place(step, run.seed + len(run.open_pipelines) * _SEED_SPACING)
        run.open_pipelines.append(step)
    elif not run.keeps_own_seeds:
        OwnStates(fresh).seed(run.seed * _SEED_SPACING + own_seed)
    run.seeded.update(map(id, fresh))

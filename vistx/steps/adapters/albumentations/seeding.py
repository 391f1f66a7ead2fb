"""Seed the steps of albumentations, each by its position ("place") in the pipeline.

vistx may run the steps of a pipeline one at a time, or let a dataset call the whole pipeline.
Both must draw the same random numbers for the same seed. So a step's generators are seeded only
from the dataset item's seed and the step's number. A *member*, which is a step inside a container
such as OneOf, is seeded from the container's seed and its index there. What a step draws then does
not depend on what earlier steps have drawn.

    step_seed(item's seed, step's number)    seeds `random`, as `analysis.direct` does for each step
    the first 32 bits from `random`          seed the step's own generators, in `seed_step`
"""

import copy
import random
from collections.abc import Callable, Iterable, Sequence

from vistx.data.randomness.generators import OwnStates, seed_generator
from vistx.data.randomness.global_state import Generator, step_seed
from vistx.steps.adapters.base import own_generators, unpack_fully
from vistx.steps.effects import Transform

# NumPy's legacy generator accepts a seed of at most this many bits.
SEED_BITS = 32


def unpack_sequence(transform: Transform) -> Iterable[Transform] | None:
    """Return the steps of a Compose or a Sequential that always runs, or else None."""
    is_sequence = type(transform).__name__ in ("Compose", "Sequential")
    if is_sequence and getattr(transform, "p", 1) == 1:
        return transform.transforms
    return None


def generators_within(step: Transform) -> list[Generator]:
    """Return the generators of a step, and those of all steps inside it."""
    generators = own_generators(step)
    members = getattr(step, "transforms", None)
    if isinstance(members, list | tuple):
        for member in members:
            generators += generators_within(member)
    return generators


def seed_by_place(pipeline: Transform, seed: int) -> None:
    """Seed each step of a pipeline to draw as it would if vistx ran the steps one at a time."""
    for step, seed_of_random in _steps_with_seeds(pipeline, seed):
        seed_step(step, random.Random(seed_of_random).getrandbits(SEED_BITS))


def seed_step(step: Transform, seed: int) -> None:
    """Seed the generators of one step and, if it is a container, of the steps inside it."""
    for generator_index, generator in enumerate(own_generators(step)):
        seed_generator(generator, seed, generator_index)
    for place, member in enumerate(_members(step)):
        seed_by_place(member, step_seed(seed, place))


def run_container(container: Transform, run: Callable[[Transform], object]) -> None:
    """Make a container's choices as it would itself, and call `run` with each picked step.

    The container is one of those with an entry: OneOf, Sequential or Compose. This reseeds the
    global `random`, whose state the caller restores.
    """
    seed = random.getrandbits(SEED_BITS)
    members = _members(container)
    with OwnStates(generators_within(container)):  # which restores their states on exit
        seed_step(container, seed)
        places = _choose_places(container, len(members))

    for place in places:
        for step, seed_of_random in _steps_with_seeds(members[place], step_seed(seed, place)):
            random.seed(seed_of_random)
            run(step)


def _choose_places(container: Transform, member_count: int) -> Sequence[int]:
    """Draw, from the container's own generators, the indices of the members that run."""
    is_applied = member_count > 0 and container.py_random.random() < container.p
    if not is_applied:
        return []
    if _is_one_of(container):
        return [container.random_generator.choice(member_count, p=container.transforms_ps)]
    return range(member_count)


def _steps_with_seeds(pipeline: Transform, seed: int) -> list[tuple[Transform, int]]:
    """Pair each step with its seed for `random`. Steps count from 1, as in `analysis.direct`."""
    steps = unpack_fully(pipeline, unpack_sequence)
    return [(step, step_seed(seed, number)) for number, step in enumerate(steps, start=1)]


def _members(container: Transform) -> list[Transform]:
    """Return a container's steps. For a OneOf they are copies that always run.

    The copies are shallow, so seeding a copy's generators seeds those of the original.
    """
    members = list(getattr(container, "transforms", None) or ())
    if _is_one_of(container):
        members = [copy.copy(member) for member in members]
        for member in members:
            member.p = 1  # in a OneOf, a member's `p` is only its weight in the choice
    return members


def _is_one_of(container: Transform) -> bool:
    return type(container).__name__ == "OneOf"

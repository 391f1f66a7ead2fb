"""Turn what a library's step or function returns into snapshots.

The watcher does not look inside such a call, so it infers the sources of each returned image from
the images that the call was given:

- A transform returns its images in the order in which it got them, as in `image, mask = step(image,
  mask)`. An unknown transform may also have mixed in the other images, as a mosaic does.
- A known function, such as `resize`, has used its first image.
- Any other function may have used all of its images.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from vistx.capture.dataset.arguments import copy_labels
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall, Snapshots
from vistx.capture.dataset.recording import OnReturn, Recording
from vistx.data.outputs.sample import pictures_in
from vistx.data.randomness.global_state import RandomState
from vistx.records.layout import Image, guess_axes
from vistx.records.sample import Sample
from vistx.steps.adapters import adapter_of


def wait_for_result(recording: Recording, call: RecordedCall, given: Snapshots) -> OnReturn:
    """Stop recording while a library's call runs, and return the function that ends that call."""
    recording.library_call = call
    recording.is_in_library = True
    return partial(_record_result, recording, call, given)


def note_draws_and_labels(recording: Recording, call: RecordedCall, result: object) -> None:
    """Note whether a step has drawn random numbers, and which labels it has returned."""
    state_before = call.random_state
    if state_before:
        # A seed in `others` means that the step draws from torch alone.
        seed = state_before.others if isinstance(state_before.others, int) else None
        call.is_random = not RandomState.capture(seed).is_at(state_before)
    if recording.full_trace:
        call.returned_labels = copy_labels(result)


def _record_result(
    recording: Recording,
    call: RecordedCall,
    given: Snapshots,
    result: object,
    error: BaseException | None,
) -> None:
    """End a library's call, and add a snapshot for each image that it has returned."""
    recording.library_call = None
    recording.is_in_library = False
    values = pictures_in(result)
    if result is None and (error or call.is_transform):  # a function may well return None
        recording.note_failure(error, call, given[0])
    if call.is_transform and values:
        call.draws |= adapter_of(type(call.step)).last_draws(call.step)
        note_draws_and_labels(recording, call, result)

    returned = []
    for position, value in enumerate(values):
        mixed_in: Snapshots = ()
        if call.is_transform and position < len(given):
            mixed_in = _find_mixed_in(call, value, given[position], given, values)
            sources: Snapshots = [given[position], *mixed_in]
        elif call.effect:
            sources = given[:1]
        else:
            sources = given
        snapshot = recording.history.add(value, sources, call.where, recording.open_calls, call)
        snapshot.uses_all_sources = bool(mixed_in)
        returned.append(snapshot)

        if mixed_in and call.replay and position == 0:
            # Keep a further replay only for each image that was mixed in, in the same order.
            replays = dict(zip(given[1:], call.replay.others, strict=True))
            others = tuple(replays[other] for other in dict.fromkeys(mixed_in))
            call.replay = replace(call.replay, others=others)
    recording.note_returned(returned, given)


def _find_mixed_in(
    call: RecordedCall,
    value: Image,
    source: ImageSnapshot,
    given: Snapshots,
    values: Sequence[Image],
) -> Snapshots:
    """Return the further images that a transform was given only to use, such as a mosaic's tiles.

    Such an image has as many channels as the source. The transform returns it untouched, or does
    not return it at all.

    Args:
        call: The transform's call.
        value: One of the images that the call has returned.
        source: The given image in the same position as `value`.
        given: All the images that the call was given.
        values: All the images that the call has returned.
    """
    if call.effect or value is source.value or len(given) < 2:
        return ()
    mixed_in = []
    for position, other in enumerate(given):
        is_transformed = position < len(values) and values[position] is not other.value
        has_same_channels = _count_channels(other) == _count_channels(source)
        if has_same_channels and not is_transformed and other is not source:
            mixed_in.append(other)
    return mixed_in


def _count_channels(snapshot: ImageSnapshot) -> int:
    return Sample(snapshot.image, guess_axes(snapshot.image)).channels

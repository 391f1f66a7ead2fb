"""The rule of `vistx.exact` for LSTM, GRU and plain RNN layers.

A rule runs the torch operation `func` once for images of different sizes, or declines the call with
`require`. Here each image has become a sequence of its own length. The rule gets these as a
`Packed`, which stores them end to end in one table, with a row for each time step. Its shape is
that of one image's own input, such as (L, 1, features).

Torch's kernels take sequences of different lengths as a PackedSequence, which differs from a table
only in the order of its rows. A table goes image by image. A PackedSequence goes step by step, with
the longest sequence first. For a sequence `a` of 2 steps and a sequence `b` of 3:

    table            a0 a1 b0 b1 b2
    PackedSequence   b0 a0 b1 a1 b2     with batch sizes 2, 2, 1

    >>> order = _sequence_order(np.array([2, 3]), torch.device("cpu"))
    >>> order.rows_by_step, order.batch_sizes
    (tensor([2, 0, 3, 1, 4]), tensor([2, 2, 1]))
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.grids import IntArray, concatenated_ranges, starts_of, to_device
from vistx.ragged.packing.numbers import is_same
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.table import MayVary, as_packed, require, require_uniform, rule
from vistx.ragged.trees import map_leaves


class _SequenceOrder(NamedTuple):
    """The indices that convert between a table and a PackedSequence.

    Attributes:
        rows_by_step: Selects the rows of a table in the order of a PackedSequence.
        rows_by_image: The inverse of `rows_by_step`.
        longest_first: The images, from the longest sequence to the shortest.
        ranks: The inverse of `longest_first`.
        batch_sizes: The number of sequences that have each step. Torch needs it on the CPU.
    """

    rows_by_step: Tensor
    rows_by_image: Tensor
    longest_first: Tensor
    ranks: Tensor
    batch_sizes: Tensor


@rule(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu, may_vary=MayVary.ANYTHING)
def recurrent(
    func: Operation,
    x: Packed,
    state: Packed | Tensor | Sequence[Packed | Tensor],
    weights: Sequence[Tensor],
    *settings: object,
) -> tuple[Packed, ...]:
    """Run the layer on all images as one PackedSequence. Return its output and last states."""
    # The settings are (has_biases, num_layers, dropout, train, bidirectional, batch_first). If the
    # model has passed a PackedSequence of its own, one more argument comes before them.
    require(
        isinstance(x, Packed) and isinstance(settings[0], bool),
        otherwise="it takes no plain sequence",
    )
    has_own_weights = any(isinstance(weight, Packed) for weight in weights)
    require(not has_own_weights, otherwise="its weights differ between images")
    *options, batch_first = settings
    time_dim = 1 if batch_first else 0
    batch_dim = 1 - time_dim
    require(is_same(x.shape[batch_dim], 1), otherwise="each image is a batch of several")
    require_uniform(x, dims=2)  # the features

    # With both of these dimensions in its rows, the table is (steps of all images, features).
    grid = x.grid(time_dim, batch_dim)
    order = _sequence_order(grid.row_counts, x.data.device)

    def state_of_batch(own_state: Packed | Tensor) -> Tensor:
        """Convert each image's (layers, 1, H) to (layers, images, H), with the longest first."""
        stacked = as_packed(own_state, x.indices).data.squeeze(2).transpose(0, 1)
        return stacked.index_select(1, order.longest_first).contiguous()

    def state_of_images(batch_state: Tensor) -> Packed:
        """Undo `state_of_batch`."""
        data = batch_state.index_select(1, order.ranks).transpose(0, 1).unsqueeze(2)
        return Packed.from_stacked(data, x.indices)

    sequence = x.to_table(grid).index_select(0, order.rows_by_step)
    first_state = map_leaves(state_of_batch, state)
    output, *last_states = func(sequence, order.batch_sizes, first_state, weights, *options)

    output_grid = grid.with_shape([*x.shape[:2], output.shape[1]])
    table = output.index_select(0, order.rows_by_image)
    return (Packed.from_table(table, output_grid, x.indices), *map(state_of_images, last_states))


def _sequence_order(lengths: IntArray, device: torch.device) -> _SequenceOrder:
    """Return the indices for sequences of these lengths, with a single copy to the device."""
    longest_first = np.argsort(-lengths, kind="stable")
    ranks = longest_first.argsort()
    steps = concatenated_ranges(lengths)  # the time step of each row of the table
    batch_sizes = np.bincount(steps)
    # In a PackedSequence, a row comes after all earlier steps, and after the longer sequences.
    rows_by_image = starts_of(batch_sizes)[steps] + ranks.repeat(lengths)
    rows_by_step = rows_by_image.argsort()

    arrays = (rows_by_step, rows_by_image, longest_first, ranks)
    joined = to_device(np.concatenate(arrays), device)
    indices = joined.split([len(array) for array in arrays])
    return _SequenceOrder._make([*indices, torch.from_numpy(batch_sizes)])

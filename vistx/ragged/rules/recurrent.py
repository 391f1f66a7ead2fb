"""LSTM, GRU and plain RNN layers, along a side that differs between the images."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vistx.ragged.dispatch.operations import Operation
from vistx.ragged.packing.grids import count_up, send, starts_of
from vistx.ragged.packing.numbers import same
from vistx.ragged.packing.packed import Packed
from vistx.ragged.rules.table import Takes, even_dims, require, rule
from vistx.ragged.trees import map_leaves


@rule(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu, takes=Takes.ANY)
def recurrent(func: Operation, x: Packed, state: Any, weights: Any, *settings: Any) -> Any:
    """The table is a PackedSequence, but for the order of its rows."""
    require(isinstance(x, Packed) and isinstance(settings[0], bool), "it takes no plain sequence")
    require(not any(isinstance(w, Packed) for w in weights), "its weights differ between images")
    *options, batch_first = settings
    time, batch = (1, 0) if batch_first else (0, 1)
    require(same(x.shape[batch], 1), "each image is a batch of several")
    even_dims(x, 2)

    grid = x.grid(time, batch)
    longest_first = np.argsort(-grid.counts, kind="stable")
    ranks, steps = longest_first.argsort(), count_up(grid.counts)
    running = np.bincount(steps)
    places = starts_of(running)[steps] + ranks.repeat(grid.counts)
    parts = places, places.argsort(), longest_first, ranks
    sent = send(np.concatenate(parts), x.data.device).split([len(part) for part in parts])
    to_images, to_steps, by_length, by_image = sent

    def of_batch(own: Packed | Tensor) -> Tensor:
        """(layers, N, H), from each image's (layers, 1, H)."""
        own = own if isinstance(own, Packed) else Packed.shared(own, x.indices)
        return own.data.squeeze(2).transpose(0, 1).index_select(1, by_length).contiguous()

    def of_images(last: Tensor) -> Packed:
        data = last.index_select(1, by_image).transpose(0, 1).unsqueeze(2)
        return Packed(data, data.shape[1:], (), x.indices)

    sequence = x.table(grid).index_select(0, to_steps), torch.from_numpy(running)
    output, *last = func(*sequence, map_leaves(of_batch, state), weights, *options)
    grid = grid.resized([*x.shape[:2], output.shape[1]])
    return Packed.of(output.index_select(0, to_images), grid, x.indices), *map(of_images, last)

"""Run one batch in three ways, and compare their outputs, times and gradients.

- "alone" runs each image by itself. It is the reference for the other two.
- "padded" runs the plainly padded batch, and crops each output.
- "exact" runs the batch through `vistx.exact`, which needs no padding.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from vistx._compat import cached_property
from vistx.batching.collate import pad_collate
from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError
from vistx.models.cropping import TokenLayout, crop_output
from vistx.models.leaks import Leak, compare_image
from vistx.models.outputs import drop_batch_dim, main_output
from vistx.models.runner import ModelRunner, pick_device
from vistx.models.shapes import Shape
from vistx.ragged.forward import Fallback
from vistx.ragged.isolation.draws import SteadyDraws
from vistx.ragged.module import exact
from vistx.records.sample import Sample
from vistx.transforms._sizes import Size, round_up

_Way = Callable[[], list[Tensor]]
"""A function that runs the batch in one way, and returns the main output of each image."""

_Layouts = dict[int, TokenLayout | None]
"""Where each image's tokens are in a padded output. Without one, its corner is cropped."""

# The quickest round counts, since the first run at a new size also sets up its kernels.
_TIMED_ROUNDS = 2


def padded_size(sizes: Sequence[Sequence[int]], multiple: int) -> Size:
    """Return the least (height, width) that holds all these sizes, rounded up to a multiple."""
    heights, widths = zip(*sizes, strict=True)
    return round_up(max(heights), multiple), round_up(max(widths), multiple)


class PaddingComparison:
    """A comparison of plain padding and `exact` with each image alone, for one batch.

    Each result is computed when it is first asked for. A result that would need too much memory is
    refused with a VistxError before anything runs.

    Args:
        runner: Runs the model. Its `probe` finds the model's shapes without running it on pixels.
        samples: The images of the batch.
        multiple: The padded batch's height and width are rounded up to a multiple of this.
        device: The name of a device, or "auto".

    Attributes:
        fallbacks: What ran image by image in the last run through `exact`.
    """

    def __init__(
        self, runner: ModelRunner, samples: Sequence[Sample], multiple: int, device: str
    ) -> None:
        self.fallbacks: list[Fallback] = []
        self._runner = runner
        self._device = pick_device(device)
        self._image_count = len(samples)
        self._output_shapes = [runner.shapes(sample).output for sample in samples]
        self._leaks: dict[int, Leak] = {}

        images = [runner.as_input(sample) for sample in samples]
        sizes = [image.shape[1:] for image in images]
        self._padded_shapes = runner.probe.shapes(padded_size(sizes, multiple))
        runner.check_memory(self._padded_shapes)
        self._batch: PaddedBatch = pad_collate(images, multiple=multiple)

    @property
    def unsupported_device(self) -> str:
        """Return the chosen device if it lacks an operation and the CPU ran instead, or else ""."""
        if self._device in self._runner.unsupported_devices:
            return self._device
        return ""

    def leak(self, index: int) -> Leak:
        """Return one image's output alone and padded. Padding *leaks* if the two differ."""

        def find(model: nn.Module, device: str) -> Leak:
            return compare_image(model, self._batch.to(device), index)

        if index not in self._leaks:
            self._leaks[index] = self._runner.call(find, self._device)
        return self._leaks[index]

    @cached_property
    def exact_outputs(self) -> list[Tensor]:
        """Return each image's main output through `exact`, on the CPU."""

        def run_exact(model: nn.Module, device: str) -> list[Tensor]:
            ways = self._make_ways(model, device, layouts={})
            return ways["exact"]()

        # SteadyDraws replaces torch's random values with constants. `leak` does the same, so its
        # outputs can be compared with these.
        with torch.no_grad(), SteadyDraws():
            outputs = self._runner.call(run_exact, self._device)
        return [output.cpu() for output in outputs]

    @cached_property
    def seconds(self) -> dict[str, float]:
        """Return the time that a forward pass of the batch takes in each way."""
        self._runner.check_memory(self._padded_shapes, self._image_count)
        with torch.no_grad():
            return self._runner.call(self._time_ways, self._device)

    @cached_property
    def gradient_errors(self) -> dict[str, float]:
        """Return the relative error of the parameters' gradient, for "padded" and for "exact".

        It is the distance from the gradient of the images alone, divided by that gradient's norm.
        """
        self._runner.check_memory(self._padded_shapes, self._image_count)
        layouts = {index: self.leak(index).token_layout for index in range(self._image_count)}
        compute = partial(self._compute_gradients, layouts)
        with torch.enable_grad(), SteadyDraws():
            gradients = self._runner.call(compute, self._device)

        reference = gradients.pop("alone")
        reference_norm = reference.norm().item() or 1
        errors = {}
        for name, gradient in gradients.items():
            errors[name] = (gradient - reference).norm().item() / reference_norm
        return errors

    def _time_ways(self, model: nn.Module, device: str) -> dict[str, float]:
        # Layouts are not searched for here: a wrong crop does not matter to the time.
        known_layouts = {index: leak.token_layout for index, leak in self._leaks.items()}
        ways = self._make_ways(model, device, known_layouts)
        quickest = dict.fromkeys(ways, math.inf)
        for _ in range(_TIMED_ROUNDS):
            for name, way in ways.items():
                quickest[name] = min(quickest[name], _measure_seconds(way, device))
        return quickest

    def _compute_gradients(
        self, layouts: _Layouts, model: nn.Module, device: str
    ) -> dict[str, Tensor]:
        """Return for each way the gradient of all parameters, as one vector on the CPU.

        The loss is the sum over the images of each output's mean square.
        """
        ways = self._make_ways(model, device, layouts)
        if self._runner.probe.is_lazy:
            ways["alone"]()  # this makes the model's parameters
        model.requires_grad_()
        parameters = list(model.parameters())
        if not parameters:
            raise VistxError(f"{self._runner.probe.name} has no parameters")

        gradients = {}
        for name, way in ways.items():
            image_losses = [output.float().square().mean() for output in way()]
            loss = torch.stack(image_losses).sum()
            if not loss.requires_grad:
                raise VistxError(f"{self._runner.probe.name}'s first output has no gradient")
            parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
            vector = torch.cat([part.flatten() for part in parts])
            gradients[name] = vector.cpu().double()
        return gradients

    def _make_ways(self, model: nn.Module, device: str, layouts: _Layouts) -> dict[str, _Way]:
        """Return the three ways by name. The model gets copies, since it may write to its input."""
        batch = self._batch.to(device)
        wrapper = exact(model)

        def run_alone() -> list[Tensor]:
            outputs = []
            for image in batch.unpad():
                output = main_output(model(image[None].clone()))
                outputs.append(drop_batch_dim(output))
            return outputs

        def run_padded() -> list[Tensor]:
            batch_output = main_output(model(batch.data.clone()))
            outputs = []
            for index, shape in enumerate(self._output_shapes):
                outputs.append(_own_output(batch_output, index, shape, layouts.get(index)))
            return outputs

        def run_exact() -> list[Tensor]:
            outputs = wrapper(batch)
            self.fallbacks = wrapper.fallbacks
            return [main_output(output) for output in outputs]

        return {"alone": run_alone, "padded": run_padded, "exact": run_exact}


def _own_output(
    batch_output: Tensor, index: int, shape: Shape, layout: TokenLayout | None
) -> Tensor:
    """Return one image's part of a padded batch's output, cropped to its shape alone."""
    output = batch_output  # as it is, if no batch dimension can be found
    if batch_output.ndim > len(shape):  # (N, C, H, W), where `shape` is (C, H, W)
        output = batch_output[index]
    elif 1 in shape:  # (T, N, classes), where `shape` is (T, 1, classes)
        batch_dim = shape.index(1)
        output = batch_output.narrow(batch_dim, index, 1)
    return crop_output(output, shape, layout)


def _measure_seconds(way: _Way, device: str) -> float:
    start = time.perf_counter()
    way()
    if device != "cpu":
        torch.accelerator.synchronize()  # an accelerator works on after the call has returned
    return time.perf_counter() - start

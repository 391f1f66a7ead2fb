"""One batch run in three ways: each image alone, plainly padded, and exact."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import nn

from vistx._compat import cached_property
from vistx.batching.collate import pad_collate
from vistx.batching.padded import PaddedBatch
from vistx.errors import VistxError
from vistx.models.cropping import Tokens, crop
from vistx.models.leaks import Leak, find_leak, main_output
from vistx.models.runner import Runner, pick_device
from vistx.models.shapes import Shape
from vistx.ragged.forward import Fallback
from vistx.ragged.inputs import without_batch
from vistx.ragged.isolation.draws import SteadyDraws
from vistx.ragged.module import exact
from vistx.records.sample import Sample
from vistx.transforms._sizes import Size, round_up

Way = Callable[[], list[torch.Tensor]]


def padded_size(sizes: Sequence[Sequence[int]], multiple: int) -> Size:
    height, width = (round_up(max(sides), multiple) for sides in zip(*sizes, strict=True))
    return height, width


def _own_part(
    outputs: torch.Tensor, index: int, shape: Shape, tokens: Tokens | None
) -> torch.Tensor:
    """One image's output, where `shape` still has the batch dimension if that is not the first."""
    if outputs.ndim > len(shape):
        outputs = outputs[index]
    elif 1 in shape:
        outputs = outputs.narrow(shape.index(1), index, 1)
    return crop(outputs, shape, tokens)


class PaddingComparison:
    """Each result is computed when it is first asked for, and refused first if it is too large."""

    def __init__(
        self, runner: Runner, samples: Sequence[Sample], multiple: int, device: str
    ) -> None:
        self._runner, self._device, self._count = runner, pick_device(device), len(samples)
        self._shapes = [runner.shapes(sample).output for sample in samples]
        inputs = [runner.as_input(sample) for sample in samples]
        self._padded = runner.probe.shapes(padded_size([x.shape[1:] for x in inputs], multiple))
        runner.check_memory(self._padded)
        self._batch: PaddedBatch = pad_collate(inputs, multiple=multiple)
        self._leaks: dict[int, Leak] = {}
        self.fallbacks: list[Fallback] = []  # of the last exact run

    @property
    def lacking(self) -> str:
        """The chosen device, if it lacks an operation, so that the CPU ran in its place."""
        return self._device if self._device in self._runner.lacking else ""

    def leak(self, index: int) -> Leak:
        if index not in self._leaks:
            self._leaks[index] = self._runner.call(
                lambda model, device: find_leak(model, self._batch.to(device), index), self._device
            )
        return self._leaks[index]

    @cached_property
    def exact_outputs(self) -> list[torch.Tensor]:
        with torch.no_grad(), SteadyDraws():  # as for the leaks, with which they are compared
            outputs = self._runner.call(lambda *on: self._ways(*on)["exact"](), self._device)
        return [output.cpu() for output in outputs]

    @cached_property
    def seconds(self) -> dict[str, float]:
        self._runner.check_memory(self._padded, self._count)
        with torch.no_grad():
            return self._runner.call(self._seconds, self._device)

    @cached_property
    def gradient_errors(self) -> dict[str, float]:
        """How far the parameters' gradient is from that of the images alone, over its length."""
        self._runner.check_memory(self._padded, self._count)
        for index in range(self._count):
            self.leak(index)  # which finds how to crop
        with torch.enable_grad(), SteadyDraws():
            gradients = self._runner.call(self._gradients, self._device)
        alone = gradients.pop("alone")
        length = alone.norm().item() or 1
        return {name: (each - alone).norm().item() / length for name, each in gradients.items()}

    def _seconds(self, model: nn.Module, device: str) -> dict[str, float]:
        """The better of two runs, since the first at a new size also sets up its kernels."""
        ways = self._ways(model, device)
        rounds = [{name: _time(way, device) for name, way in ways.items()} for _ in range(2)]
        return {name: min(each[name] for each in rounds) for name in ways}

    def _gradients(self, model: nn.Module, device: str) -> dict[str, torch.Tensor]:
        ways = self._ways(model, device)
        if self._runner.probe.is_lazy:
            ways["alone"]()  # which makes its parameters
        if not (parameters := list(model.requires_grad_().parameters())):
            raise VistxError(f"{self._runner.probe.name} has no parameters")
        gradients = {}
        for name, way in ways.items():
            loss = torch.stack([output.float().square().mean() for output in way()]).sum()
            if not loss.requires_grad:
                raise VistxError(f"{self._runner.probe.name}'s first output has no gradient")
            parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
            gradients[name] = torch.cat([part.flatten() for part in parts]).cpu().double()
        return gradients

    def _ways(self, model: nn.Module, device: str) -> dict[str, Way]:
        batch, wrapper = self._batch.to(device), exact(model)
        tokens = {index: leak.tokens for index, leak in self._leaks.items()}

        def alone() -> list[torch.Tensor]:
            images = (image[None].clone() for image in batch.unpad())
            return [without_batch(main_output(model(image))) for image in images]

        def padded() -> list[torch.Tensor]:
            outputs = main_output(model(batch.data.clone()))
            return [_own_part(outputs, i, x, tokens.get(i)) for i, x in enumerate(self._shapes)]

        def exactly() -> list[torch.Tensor]:
            outputs = wrapper(batch)
            self.fallbacks = wrapper.fallbacks
            return [main_output(output) for output in outputs]

        return {"alone": alone, "padded": padded, "exact": exactly}


def _time(way: Way, device: str) -> float:
    start = time.perf_counter()
    way()
    if device != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start

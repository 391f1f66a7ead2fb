"""Time and memory of several ways to do one job, in one run."""

import time
from itertools import accumulate

import torch


def best_times(ways, device, repeats):
    """Taking turns, so that a slow moment of the machine costs each way alike."""
    times = {name: [] for name in ways}
    for _ in range(repeats):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            if device.type != "cpu":
                torch.accelerator.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: min(taken) for name, taken in times.items()}


def peak_bytes(way, device):
    """Of tensors, beyond those that exist before the call."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        way()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        way()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in changes))

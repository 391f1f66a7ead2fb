import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import strategies as st
from torch.distributed import TCPStore
from torchvision.transforms.v2 import functional as F

ROOT = Path(__file__).parents[1]


def numbers_in(message):
    """Return the numbers that a message quotes, in order, for tests that ignore its words."""
    found = re.findall(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?", message)
    return [float(number.replace(",", "")) for number in found]


sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))
dtypes = st.sampled_from([torch.uint8, torch.uint16, torch.int32, torch.float32, torch.float64])
devices = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
]


def noise(*shape, dtype=torch.uint8, seed=0):
    """Random pixels that are never 0, so that zero padding can be told from them."""
    values = torch.from_numpy(np.random.default_rng(seed).integers(1, 256, shape))
    return (values / 255).to(dtype) if dtype.is_floating_point else values.to(dtype)


def picture(height, width, seed=0):
    return F.to_pil_image(noise(3, height, width, seed=seed))


def pixels(image):
    """Any image as a NumPy array, channels first."""
    if isinstance(image, PIL.Image.Image):
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return image.detach().cpu().numpy()


def assert_same(actual, expected):
    np.testing.assert_array_equal(pixels(actual), pixels(expected), strict=True)


def write_images(folder, named_sizes):
    for seed, (name, size) in enumerate(named_sizes.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(*size, seed=seed).save(folder / name)
    return folder


def varied_sizes(count, seed=0):
    """Sizes with a long tail, like those of real crops."""
    rng = np.random.default_rng(seed)
    sides = np.exp(rng.normal(4.5, 0.5, (count, 1)) + rng.normal(0, 0.3, (count, 2)))
    return [tuple(size) for size in np.ceil(sides).astype(int).tolist()]


def run_ranks(count, *arguments, folder=None):
    """The exit statuses of Python processes, started as torchrun starts them.

    torchrun's own store listens on every interface, so this one is made here, on loopback.
    """
    if sys.platform == "win32":
        pytest.skip("names the loopback interface")
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    _store = TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
    group = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": host,
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GROUP_RANK": "0",
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(count)),
    }
    runs = []
    for rank in range(count):
        own = group | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)) if count > 1 else {}
        env = os.environ | own | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
        env |= {"CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "1", "HF_HUB_OFFLINE": "1"}
        runs.append(subprocess.Popen([sys.executable, *arguments], env=env, cwd=folder))
    try:
        return [run.wait(timeout=400) for run in runs]
    finally:
        for run in runs:
            run.kill()

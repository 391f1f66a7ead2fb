"""One rank of a two-process run over gloo."""

import copy
import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import vistx

if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    images = [torch.rand(3, 12 + 3 * i, 30 - 2 * i, dtype=torch.float64) for i in range(6)]
    model = vistx.FCN().double()
    alone = copy.deepcopy(model)
    wrapper = DistributedDataParallel(vistx.exact(model))

    for batch in (images[rank::2], vistx.pad_collate(images[rank::2])):
        sum(output.sum() for output in wrapper(batch)).backward()
        (sum(alone(image).sum() for image in images) / 2).backward()
    for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    dist.barrier()
    os._exit(0)  # gloo's threads can abort the interpreter as it shuts down

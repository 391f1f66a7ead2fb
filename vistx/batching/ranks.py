"""Work out a sampler's `World`: how many processes share its batches, and which one this is."""

import torch.distributed as dist
from torch.utils.data import DistributedSampler, SequentialSampler

from vistx.batching.readers import World
from vistx.errors import VistxError, check_int

SINGLE_PROCESS = World(num_ranks=1, rank=0)


def process_group_world() -> World | None:
    """Return the size of torch.distributed's group and this rank, or None if there is no group."""
    if dist.is_available() and dist.is_initialized():
        return World(dist.get_world_size(), dist.get_rank())
    return None


def resolve_world(num_replicas: int | None, rank: int | None, sampler: object) -> World | None:
    """Return the World that the arguments of BucketBatchSampler ask for.

    A missing `num_replicas` or `rank` is taken from `sampler`, or else from the process group. The
    result is None if nothing gives either value: ask again when iterating, since a group may be
    made by then. A `sampler` that would choose the images itself is refused.
    """
    default = _default_world(sampler)
    if num_replicas is None and rank is None:
        return default

    if num_replicas is None:
        num_replicas = 1 if default is None else default.num_ranks
    num_replicas = check_int("num_replicas", num_replicas)

    if rank is None and num_replicas == 1:
        rank = 0  # the process gets all images, whatever its rank in the group
    elif rank is None:
        if default is None:
            raise VistxError(
                f"outside a process group, num_replicas={num_replicas} needs a rank, got none"
            )
        rank = default.rank
    rank = check_int("rank", rank or 0, minimum=0)
    if rank >= num_replicas:
        raise VistxError(f"rank must be below num_replicas={num_replicas}, got {rank}")
    return World(num_replicas, rank)


def _default_world(sampler: object) -> World | None:
    """Return the World of a DistributedSampler, or else that of the process group."""
    if isinstance(sampler, DistributedSampler):
        return World(sampler.num_replicas, sampler.rank)
    # A SequentialSampler is a DataLoader's default, and so asks for nothing.
    if sampler is None or isinstance(sampler, SequentialSampler):
        return process_group_world()
    raise VistxError(
        "BucketBatchSampler draws every image itself, so sampler can only be a "
        f"DistributedSampler, got {type(sampler).__name__}"
    )

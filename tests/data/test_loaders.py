"""A loader is judged by the items that it would draw."""

from torch.utils.data import BatchSampler, DataLoader, SubsetRandomSampler

from vistx.data.loaders import has_fixed_indices


def test_the_indices_of_a_split_are_found_inside_a_batch_sampler():
    batch_sampler = BatchSampler(SubsetRandomSampler([1, 2]), batch_size=2, drop_last=False)
    assert has_fixed_indices(DataLoader(range(9), batch_sampler=batch_sampler))
    assert not has_fixed_indices(DataLoader(range(9), batch_size=2))

"""Pad images into batches, and plan batches that need little padding.

- Padding: `collate` builds the batches that `padded` defines, with the parts in `collating`.
- Planning: `plan` checks the arguments and hands a `problem` to one of the `strategies`.
  `analysis` and `classes` judge the result, and `size_lists` reads sizes from a CSV file.
- Sampling: `sampler` feeds plans to a DataLoader. `dealing` makes the batches of an epoch,
  `progress` tracks the position in the run, `readers` detects the trainer, and `ranks` and
  `rank_check` deal with distributed training.
"""

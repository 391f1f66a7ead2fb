"""This package holds the parts of `pad_collate`, and the way back from a batch to an item.

`fields` takes samples apart, `roles` tells what each field is, `mask_fill` chooses what label masks
are padded with, and `stacking` pads. `uncollate` takes one item out of a batch again.
"""

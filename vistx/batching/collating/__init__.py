"""The parts of `pad_collate`, and the way back from a batch to an item.

`fields` takes samples apart, `roles` detects what each field is, `mask_fill` chooses the padding of
label masks, and `stacking` pads. `uncollate` takes one item out of a batch again.
"""

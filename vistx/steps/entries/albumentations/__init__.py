"""Entries for the common steps of albumentations, one group of the editor's menu.

Each `Entry` describes one transform: its `params` are the constructor's arguments as the pipeline
editor shows them, and its `effect` says what it does to an image's size and padding.

The library is optional, so an entry names its class, which is looked up when a step is first built.
Every step takes a probability `p`. A step without an entry is still traced, but cannot be edited.
"""

from vistx.steps.entries.albumentations import color, sizes, warp

ENTRIES = [*sizes.ENTRIES, *warp.ENTRIES, *color.ENTRIES]

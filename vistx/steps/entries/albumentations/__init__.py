"""These entries describe the common steps of albumentations, which form one group of the menu.

The library is optional, so an entry names its class, which is looked up when a step is first built.
Every step takes a chance `p`. A step without an entry is still traced, but cannot be edited.
"""

from vistx.steps.entries.albumentations import color, sizes, warp

ENTRIES = [*sizes.ENTRIES, *warp.ENTRIES, *color.ENTRIES]

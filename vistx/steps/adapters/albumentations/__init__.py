"""The adapter for albumentations and its successor. It imports the library only when needed.

albumentations differs from torchvision in three ways, each of which has a module:

- `calling`: a step is called as `step(image=array)`, and returns a dict.
- `seeding`: since version 2 each step has generators of its own, which no global seed reaches.
- `targets`: masks, boxes and key points are arrays, which a Compose takes by keyword.
"""

from vistx.steps.adapters.albumentations.adapter import AlbumentationsAdapter
from vistx.steps.adapters.albumentations.seeding import seed_by_place

__all__ = ["AlbumentationsAdapter", "seed_by_place"]

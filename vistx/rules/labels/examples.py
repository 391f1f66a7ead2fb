"""This module holds the code with which the examples in the rules' `Docs` begin.

The code is indented as the examples are, so that the two can be concatenated.
"""

WITH_MASKS = """
            import numpy as np, torch, vistx
            from PIL import Image
            from torchvision import tv_tensors
            from torchvision.transforms import v2
            from vistx.data.bundled import MASKS, SAMPLE_SETS

            images = sorted(SAMPLE_SETS[MASKS].glob("images/*.jpg"))
            masks = sorted(SAMPLE_SETS[MASKS].glob("masks/*.png"))

            class Parks(torch.utils.data.Dataset):
                def __len__(self):
                    return len(images)

                def __getitem__(self, index):
                    return prepare(Image.open(images[index]), Image.open(masks[index]))
"""
"""A dataset of photos and label masks. An example defines its `prepare(image, mask)`."""

WITH_BOXES = """
            import torch, vistx
            from PIL import Image
            from torchvision import tv_tensors
            from torchvision.transforms import v2
            from vistx.data.bundled import BOXES, SAMPLE_SETS

            images = sorted(SAMPLE_SETS[BOXES].glob("*.jpg"))

            class Parks(torch.utils.data.Dataset):
                def __len__(self):
                    return len(images)

                def __getitem__(self, index):
                    return prepare(Image.open(images[index]))
"""
"""A dataset of photos. An example defines its `prepare(image)`, which adds the labels."""

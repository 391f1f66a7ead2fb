"""Define the built-in U-Net, an example of a model that takes only some sizes."""

from itertools import pairwise

import torch
from torch import nn

# The channels at each resolution. Each has half the height and width of the one before it.
_CHANNELS = (8, 16, 32, 64)


class UNet(nn.Module):
    """A small U-Net that maps (N, 3, H, W) images to (N, 1, H, W) scores.

    It halves its maps three times, so its skip connections need sides that are multiples of 8.
    """

    def __init__(self) -> None:
        super().__init__()
        steps_down = list(pairwise(_CHANNELS))
        steps_up = steps_down[::-1]
        self.stem = _block(3, _CHANNELS[0])
        self.pool = nn.MaxPool2d(2)
        self.down = nn.ModuleList(_block(fine, coarse) for fine, coarse in steps_down)
        self.up = nn.ModuleList(_upsampling(coarse, fine) for fine, coarse in steps_up)
        self.merge = nn.ModuleList(_block(2 * fine, fine) for fine, _ in steps_up)
        self.head = nn.Conv2d(_CHANNELS[0], 1, kernel_size=1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.stem(images)
        skips = []
        for down in self.down:
            skips.append(maps)
            maps = down(self.pool(maps))
        for up, merge in zip(self.up, self.merge, strict=True):
            maps = merge(torch.cat([skips.pop(), up(maps)], dim=1))
        return self.head(maps)


def _block(in_channels: int, out_channels: int) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size=3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


def _upsampling(in_channels: int, out_channels: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(in_channels, out_channels, kernel_size=2, stride=2)

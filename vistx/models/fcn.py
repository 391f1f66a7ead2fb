"""Define the built-in example model, a small fully convolutional network."""

import torch
from torch import nn


class FCN(nn.Module):
    """A small fully convolutional network for images of at least 11x11 pixels.

    It maps (N, 3, H, W) images to (N, 1, H - 7, W - 7) values between 0 and 1. It is an example of
    how sizes change, and has no activation between its convolutions.
    """

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 32, kernel_size=7)
        self.conv2 = nn.Conv2d(32, 64, kernel_size=5)
        self.deconv = nn.ConvTranspose2d(64, 1, kernel_size=4)
        self.sigmoid = nn.Sigmoid()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.conv2(self.conv1(images))
        return self.sigmoid(self.deconv(features))

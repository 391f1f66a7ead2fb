"""Error, fallbacks and speed of exact on well-known models: python -m benchmarks.models

The weights are random. Errors are shares of the largest output, in float64, against each image
alone. Speed is that of inference in float32, against the loop.
"""

import argparse
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
from torch import nn

import vistx
from benchmarks.timing import best_times
from vistx.ragged.trees import leaves

WRONG = 1e-6


class CRNN(nn.Module):
    """Text lines of height 32 to (width / 4, N, letters)."""

    def __init__(self):
        super().__init__()
        layers = []
        for inputs, outputs, pool in (3, 32, 2), (32, 64, 2), (64, 128, (2, 1)), (128, 128, (4, 1)):
            layers += nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)
            layers += nn.ReLU(inplace=True), nn.MaxPool2d(pool)
        self.maps = nn.Sequential(*layers)
        self.reader = nn.LSTM(128, 128, num_layers=2, bidirectional=True)
        self.letters = nn.Linear(256, 80)

    def forward(self, lines):
        columns = self.maps(lines).squeeze(2).permute(2, 0, 1)
        return self.letters(self.reader(columns)[0]).log_softmax(2)


class Entry(NamedTuple):
    make: object
    least: int = 48
    multiple: int = 1
    height: int | None = None


def from_torchvision(name):
    is_dense = name in torchvision.models.list_models(torchvision.models.segmentation)
    options = {"weights_backbone": None} if is_dense else {}
    options |= {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    return torchvision.models.get_model(name, **options)


TORCHVISION = """alexnet vgg11_bn resnet18 resnext50_32x4d densenet121 squeezenet1_1 googlenet
    inception_v3 mobilenet_v2 mobilenet_v3_small mnasnet0_5 shufflenet_v2_x0_5 efficientnet_b0
    efficientnet_v2_s regnet_y_400mf convnext_tiny swin_t fcn_resnet50
    deeplabv3_mobilenet_v3_large lraspp_mobilenet_v3_large"""
TIMM = """tf_efficientnet_b0 tf_mobilenetv3_small_100 resnetv2_50 resnetblur18 seresnet18 skresnet18
    ecaresnet26t resnest14d res2net50_26w_4s hrnet_w18_small dla34 ghostnet_100 repvgg_a0
    nf_resnet26 convnextv2_atto poolformer_s12 edgenext_xx_small mobilevit_xxs pvt_v2_b0
    xcit_nano_12_p16_224"""
SMP = "Unet UnetPlusPlus FPN Linknet PSPNet MAnet DeepLabV3Plus UPerNet Segformer"
NEEDS = {
    "alexnet": {"least": 63},
    "inception_v3": {"least": 75},
    "hrnet_w18_small": {"least": 32, "multiple": 32},
    "dla34": {"least": 32, "multiple": 32},
}
VIT = partial(
    timm.create_model, "vit_tiny_patch16_224", dynamic_img_size=True, dynamic_img_pad=True
)
MODELS = {
    **{
        f"torchvision {name}": Entry(partial(from_torchvision, name), **NEEDS.get(name, {}))
        for name in TORCHVISION.split()
    },
    **{
        f"timm {name}": Entry(partial(timm.create_model, name), **NEEDS.get(name, {}))
        for name in TIMM.split()
    },
    "timm vit_tiny_patch16_224": Entry(VIT),
    **{
        f"smp {name}": Entry(partial(getattr(smp, name), "resnet18", encoder_weights=None), 32, 32)
        for name in SMP.split()
    },
    "CRNN": Entry(CRNN, height=32),
}


def images_for(entry, count, device):
    sizes = np.random.default_rng(0).integers(entry.least, entry.least + 96, (count, 2))
    sizes -= sizes % entry.multiple
    if entry.height:
        sizes[:, 0] = entry.height
    return [torch.randn(3, *size, device=device) for size in sizes.tolist()]


def awake(model, entry):
    """Fresh weights hide mistakes: blocks start switched off, and the signal dies out."""
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-3:
            parameter.normal_(0, 0.1)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    side = 320 if isinstance(model, torchvision.models.Inception3) else 128  # for its second head
    model(torch.randn(4, 3, entry.height or side, side))
    return model.eval()


def error_of(model, images):
    wrapper, errors = vistx.exact(model), []
    for image, output in zip(images, wrapper(images), strict=True):
        for ours, alone in zip(leaves(output), leaves(model(image[None])), strict=True):
            alone = alone.squeeze(0)
            assert ours.shape == alone.shape
            errors.append((ours - alone).abs().max() / alone.abs().max())
    return torch.stack(errors).max().item(), wrapper.fallbacks


@torch.no_grad()
def measure(entry, options):
    torch.manual_seed(0)
    model = awake(entry.make(), entry).to(options.device)
    images, wrapper = images_for(entry, options.images, options.device), vistx.exact(model)
    ways = {"loop": lambda: [model(x[None]) for x in images], "exact": lambda: wrapper(images)}
    times = best_times(ways, options.device, options.repeats)
    error, fallbacks = error_of(model.double(), [image.double() for image in images[:6]])
    names = {each.operation or "the whole model" for each in fallbacks + wrapper.fallbacks}
    return error, sorted(names), times["loop"] / times["exact"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", default="", help="a part of the names, such as timm")
    options = parser.parse_args()
    warnings.filterwarnings("error", "The model runs alone")

    rows = []
    print("| Model | Error | Fallbacks | Times as fast as the loop |\n|---|---|---|---|")
    for name, entry in MODELS.items():
        if options.only in name:
            rows.append(row := measure(entry, options))
            print(f"| {name} | {row[0]:.0e} | {', '.join(row[1])} | {row[2]:.1f} |", flush=True)
    errors, fallbacks, speeds = zip(*rows, strict=True)
    print(
        f"\nOf {len(rows)} models, {fallbacks.count([])} have no fallback and "
        f"{sum(not error < WRONG for error in errors)} are wrong. "
        f"The median is {np.median(speeds):.1f} times as fast."
    )


if __name__ == "__main__":
    main()

"""Datasets whose items hold several images, written as their kind of project writes them."""

import random
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageFilter
import torch
from torch.utils.data import Dataset
from torchvision import transforms as T
from torchvision.transforms import functional as F

SAMPLES = Path(__file__).parents[1] / "assets" / "samples" / "squares"
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def write_set(root, photos=None, size=(96, 128)):
    """Write each photo with a smaller copy, its edges, and a depth and a flow map to match."""
    height, width = size
    for folder in ("gt", "lq", "edges", "depth", "flow"):
        (root / folder).mkdir(parents=True)
    for index, file in enumerate(photos or sorted(SAMPLES.glob("*.jpg"))):
        name = f"{index:04}.png"
        photo = PIL.Image.open(file).convert("RGB").resize((width, height))
        photo.save(root / "gt" / name)
        photo.reduce(2).save(root / "lq" / name)
        photo.filter(PIL.ImageFilter.CONTOUR).save(root / "edges" / name)
        smooth = np.array(photo.convert("L").filter(PIL.ImageFilter.GaussianBlur(4)))
        rows, columns = np.mgrid[1 : -1 : height * 1j, -1 : 1 : width * 1j]
        depth = 3000 + 2000 * rows + 8.0 * smooth
        PIL.Image.fromarray(depth.astype(np.uint16)).save(root / "depth" / name)
        flow = np.dstack([columns, -rows]) * (4 + smooth[..., None] / 32)
        np.save(root / "flow" / f"{index:04}.npy", flow.astype(np.float32))
    return root


class Photos(Dataset):
    def __init__(self, root, side=64):
        self.root = root
        self.side = side
        self.names = sorted(file.name for file in (root / "gt").iterdir())

    def __len__(self):
        return len(self.names)

    def open(self, index, folder="gt"):
        return PIL.Image.open(self.root / folder / self.names[index % len(self)])


class Translation(Photos):
    """As pix2pix. With `is_faulty`, the second image is normalised twice."""

    def __init__(self, root, side=64, is_faulty=False):
        super().__init__(root, side)
        self.is_faulty = is_faulty
        steps = [T.Resize((side, side)), T.ToTensor(), T.Normalize([0.5] * 3, [0.5] * 3)]
        self.transform = T.Compose(steps)

    def __getitem__(self, index):
        a = self.transform(self.open(index, "edges"))
        b = self.transform(self.open(index))
        if self.is_faulty:
            b = F.normalize(b, MEAN, STD)
        return {"A": a, "B": b, "A_paths": self.names[index], "B_paths": self.names[index]}


class SuperResolution(Photos):
    """As BasicSR."""

    def __getitem__(self, index):
        gt = np.array(self.open(index)).astype(np.float32) / 255
        lq = np.array(self.open(index, "lq")).astype(np.float32) / 255
        side = self.side // 2
        top = random.randint(0, lq.shape[0] - side)
        left = random.randint(0, lq.shape[1] - side)
        lq = lq[top : top + side, left : left + side]
        gt = gt[2 * top : 2 * (top + side), 2 * left : 2 * (left + side)]
        lq = torch.from_numpy(lq.transpose(2, 0, 1))
        gt = torch.from_numpy(gt.transpose(2, 0, 1))
        return {"lq": lq, "gt": gt, "lq_path": self.names[index], "gt_path": self.names[index]}


class Flow(Photos):
    """As RAFT."""

    def __getitem__(self, index):
        first = np.array(self.open(index))
        second = np.array(self.open(index + 1))
        flow = np.load(self.root / "flow" / f"{index:04}.npy")
        first = torch.from_numpy(first).permute(2, 0, 1).float()
        second = torch.from_numpy(second).permute(2, 0, 1).float()
        flow = torch.from_numpy(flow).permute(2, 0, 1).float()
        valid = (flow[0].abs() < 6) & (flow[1].abs() < 6)
        return first, second, flow, valid.float()


class Depth(Photos):
    """As loaders of NYU Depth."""

    def __getitem__(self, index):
        image = F.center_crop(self.open(index), self.side)
        depth = F.center_crop(self.open(index, "depth"), self.side)
        metres = torch.from_numpy(np.array(depth, np.float32) / 1000)
        return F.normalize(F.to_tensor(image), MEAN, STD), metres[None]


class MultiCrop:
    """As DINO's augmentation: two large views, and some small ones."""

    def __init__(self, side, small_views=8):
        jitter = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)
        rest = [T.RandomHorizontalFlip(), jitter, T.ToTensor(), T.Normalize(MEAN, STD)]
        self.large = T.Compose([T.RandomResizedCrop(side, (0.4, 1)), *rest])
        self.small = T.Compose([T.RandomResizedCrop(side * 3 // 7, (0.05, 0.4)), *rest])
        self.small_views = small_views

    def __call__(self, image):
        views = [self.large(image), self.large(image)]
        for _ in range(self.small_views):
            views.append(self.small(image))
        return views


class Views(Photos):
    def __init__(self, root, side=64, small_views=8):
        super().__init__(root, side)
        self.transform = MultiCrop(side, small_views)

    def __getitem__(self, index):
        return self.transform(self.open(index).convert("RGB")), index % 2


class Triplets(Photos):
    def __init__(self, root, side=64):
        super().__init__(root, side)
        self.transform = T.Compose([T.RandomCrop(side), T.ToTensor()])

    def __getitem__(self, index):
        anchor, positive, negative = self.open(index), self.open(index), self.open(index + 1)
        return self.transform(anchor), self.transform(positive), self.transform(negative)


class Frames(Photos):
    def __init__(self, root, side=64, count=6):
        super().__init__(root, side)
        self.count = count

    def __getitem__(self, index):
        frames = [self.open(index + step) for step in range(self.count)]
        return [F.to_tensor(F.center_crop(frame, self.side)) for frame in frames], 1


class Mosaic(Photos):
    """As YOLOv5: four tiles, and a table of (image, class, x, y, width, height)."""

    classes = ("cat", "cup", "rocket", "stars")

    def __getitem__(self, index):
        side = self.side
        canvas = np.full((2 * side, 2 * side, 3), 114, np.uint8)
        labels = torch.zeros(4, 6)
        for place in range(4):
            tile = np.array(self.open(index + place).resize((side, side)))
            row, column = divmod(place, 2)
            canvas[row * side : (row + 1) * side, column * side : (column + 1) * side] = tile
            box = [0.25 + column / 2, 0.25 + row / 2, 0.3, 0.2]
            labels[place, 1:] = torch.tensor([(index + place) % 4, *box])
        image = torch.from_numpy(np.ascontiguousarray(canvas.transpose(2, 0, 1)))
        return image, labels, self.names[index], None

    @staticmethod
    def collate(items):
        images, tables, names, shapes = zip(*items, strict=True)
        for place, table in enumerate(tables):
            table[:, 0] = place
        return torch.stack(images), torch.cat(tables), names, shapes


class MixUp(Photos):
    def __getitem__(self, index):
        first = F.to_tensor(F.center_crop(self.open(index), self.side))
        second = F.to_tensor(F.center_crop(self.open(index + 1), self.side))
        return 0.6 * first + 0.4 * second, torch.tensor([0.6, 0.4, 0, 0])


class Stacked(Photos):
    """Some frames along the channels of one tensor, as for frame interpolation."""

    def __init__(self, root, side=64, count=3):
        super().__init__(root, side)
        self.count = count

    def __getitem__(self, index):
        frames = [self.open(index + offset) for offset in range(self.count)]
        tensors = [F.to_tensor(frame.resize((self.side, self.side))) for frame in frames]
        return torch.cat(tensors), 0

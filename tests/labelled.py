"""Images whose objects are painted in colours of their own, and their labels in every format."""

import json

import numpy as np
import PIL.Image
import pytest
import torch
import torchvision
from packaging.version import Version
from torchvision import tv_tensors

CLASSES = ["cat", "dög", "<b>no</b>"]
COLORS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
# name: (height, width), and each object's class and corners
SCENES = {
    "a": ((40, 80), [(0, (8, 4, 24, 20)), (2, (40, 10, 72, 36))]),
    "b é": ((64, 32), [(1, (4, 16, 28, 48))]),
    "c": ((20, 20), []),
}


def painted(size, objects):
    """The image and its label mask, in which 0 is the background."""
    ids = np.zeros(size, np.uint8)
    for label, (left, top, right, bottom) in objects:
        ids[top:bottom, left:right] = label + 1
    return PIL.Image.fromarray(np.array([(40, 40, 40), *COLORS], np.uint8)[ids]), ids


def scene(height=60, width=90):
    """(image, target), with one object of each class and a keypoint in its middle."""
    shares = np.array([(0.1, 0.15, 0.3, 0.5), (0.4, 0.35, 0.65, 0.7), (0.7, 0.6, 0.95, 0.9)])
    corners = (shares * ([width, height] * 2)).round().astype(int)
    image, ids = painted((height, width), enumerate(corners))
    boxes = torch.tensor(corners).float()
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2)[:, None]
    return image, {
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(height, width)),
        "labels": torch.arange(3),
        "masks": tv_tensors.Mask(np.stack([ids == n for n in (1, 2, 3)]).astype(np.uint8)),
        "keypoints": tv_tensors.KeyPoints(centres, canvas_size=(height, width)),
        "segmentation": tv_tensors.Mask(ids),
    }


def pixels_of(image, label):
    """(H, W), True where the image has the colour of this class."""
    values = image.permute(1, 2, 0).numpy() if torch.is_tensor(image) else np.asarray(image)
    return values[..., label] > (0.6 if values.dtype.kind == "f" else 150)


def assert_on_their_objects(image, target, slack=2.5, *, is_tight=True):
    """Held against the painted pixels alone. A rotated box is not tight."""
    for row, label in enumerate(np.asarray(target["labels"]).tolist()):
        if (own := pixels_of(image, int(label))).sum() < 30:
            continue
        rows, columns = own.nonzero()
        true = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        error = (np.asarray(target["boxes"][row]) - true) * (1, 1, -1, -1)
        assert error.max() <= slack
        assert not is_tight or error.min() >= -slack
        masks = [target["masks"][row] > 0] if "masks" in target else []
        masks += [target["segmentation"] == label + 1] if "segmentation" in target else []
        for mask in map(np.asarray, masks):
            assert (mask & own).sum() / (mask | own).sum() > 0.7
    for label, ((x, y),) in enumerate(np.asarray(target.get("keypoints", []))):
        own = pixels_of(image, label)
        if len(target["keypoints"]) == 3 and 2 < x < own.shape[1] - 2 and 2 < y < own.shape[0] - 2:
            assert own[int(y), int(x)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, PIL.Image.Image):
        content.save(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_scenes(folder):
    for name, (size, objects) in SCENES.items():
        write(folder / f"{name}.png", painted(size, objects)[0])


def coco_document():
    images, annotations = [], []
    for key, (name, ((height, width), objects)) in enumerate(SCENES.items(), 7):
        images.append({"id": key, "file_name": f"{name}.png", "height": height, "width": width})
        for label, (x, y, right, bottom) in objects:
            record = {"id": len(annotations), "image_id": key, "category_id": 10 * label + 3}
            record["bbox"] = [x, y, right - x, bottom - y]
            record["segmentation"] = [[x, y, right, y, right, bottom, x, bottom]]
            annotations.append(record)
    categories = [{"id": 10 * label + 3, "name": name} for label, name in enumerate(CLASSES)]
    return {"images": images, "annotations": annotations, "categories": categories[::-1]}


def write_coco(root, document=None):
    write_scenes(root / "images")
    write(root / "annotations/instances.json", json.dumps(document or coco_document(), indent=1))
    return root


def write_yolo(root, *, polygons=False):
    write_scenes(root / "images")
    write(root / "data.yaml", f"names: {json.dumps(CLASSES, ensure_ascii=False)}\ntrain: images\n")
    for name, ((height, width), objects) in SCENES.items():
        lines = []
        for label, corners in objects:
            a, b, c, d = np.divide(corners, [width, height] * 2)
            box = (a + c) / 2, (b + d) / 2, c - a, d - b
            lines.append(
                " ".join(map(str, [label, *((a, b, c, b, c, d, a, d) if polygons else box)]))
            )
        if lines:
            write(root / f"labels/{name}.txt", "\n".join(lines) + "\n")
    return root


def voc_text(name, size, objects):
    lines = ["<annotation>", f"<filename>{name}</filename>"]
    lines.append("<size><height>{}</height><width>{}</width></size>".format(*size))
    for label, corners in objects:
        tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
        word = CLASSES[label].replace("<", "&lt;")
        lines.append(f"<object><name>{word}</name><bndbox>{box}</bndbox></object>")
    return "\n".join([*lines, "</annotation>\n"])


def write_voc(root):
    write_scenes(root / "JPEGImages")
    for name, (size, objects) in SCENES.items():
        write(root / f"Annotations/{name}.xml", voc_text(f"{name}.png", size, objects))
    return root


def write_masks(root, pattern="masks/{}.png", form=PIL.Image.fromarray):
    write_scenes(root / "images")
    for name, (size, objects) in SCENES.items():
        write(root / pattern.format(name), form(painted(size, objects)[1]))
    return root


WRITERS = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}


def skip_where_sanitizing_fails(name):
    """Before 0.25, torchvision's SanitizeBoundingBoxes takes an (H, W) label mask for instances."""
    sanitizes = name in ("Detection", "v2.RandomIoUCrop", "v2.SanitizeBoundingBoxes")
    if sanitizes and Version(torchvision.__version__) < Version("0.25"):
        pytest.skip("this torchvision cannot sanitize beside a label mask")

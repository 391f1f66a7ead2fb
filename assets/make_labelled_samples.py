"""Rebuild the labelled samples, scenes of a park: python assets/make_labelled_samples.py"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

ROOT = Path(__file__).with_name("samples")
SIZES = [
    (240, 320),
    (300, 230),
    (200, 400),
    (270, 360),
    (256, 256),
    (180, 300),
    (320, 400),
    (220, 330),
]
CLASSES = ["background", "grass", "tree", "person", "ball", "kite"]
ZOOM = 4

# Of a figure one unit high that faces us, so that its left is on our right.
SIDE = {"hand": (0.27, 0.5), "shoulder": (0.1, 0.23), "hip": (0.06, 0.56), "foot": (0.14, 0.97)}
POINTS = ["head", *(f"{side}_{part}" for side in ("left", "right") for part in SIDE)]
LIMBS = [(1, 2), (2, 3), (3, 4), (5, 6), (6, 7), (7, 8), (2, 6), (3, 7), (0, 2), (0, 6)]


def disc(centre, radius, wobble=0.0):
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    radii = radius * (1 + wobble * np.sin(8 * angles))
    return np.add(centre, np.c_[np.cos(angles), np.sin(angles)] * radii[:, None])


def bar(start, end, width):
    across = np.subtract(end, start)[::-1] * (1, -1)
    across = across * width / 2 / np.hypot(*across)
    return np.array([start + across, end + across, end - across, start - across])


def person(rng):
    """Polygons with their colours, and keypoints."""
    left = np.array([*SIDE.values()])
    points = np.vstack([(0, 0.1), left, left * (-1, 1)])
    points[[1, 5], 1] -= rng.uniform(0, 0.45, 2)
    shirt, skin = (
        tuple(rng.integers(40, 230, 3)),
        [(236, 188, 150), (150, 100, 70)][rng.integers(2)],
    )
    parts = [(bar(points[a], points[b], 0.09), (45, 55, 95)) for a, b in ((3, 4), (7, 8))]
    parts += [(bar(points[a], points[b], 0.065), shirt) for a, b in ((1, 2), (5, 6))]
    trunk = np.array([(0.13, 0.19), (0.11, 0.59), (-0.11, 0.59), (-0.13, 0.19)])
    return [*parts, (trunk, shirt), (disc(points[0], 0.1), skin)], points


def tree(rng):
    leaves = (40, int(rng.integers(95, 135)), 55)
    trunk = bar(np.array([0, 0.5]), np.array([0, 1.0]), 0.1)
    return [(trunk, (105, 75, 45)), (disc((0, 0.34), 0.32, 0.06), leaves)], None


def ball(rng):
    return [(disc((0, 0.5), 0.5), (215, 60, 50)), (disc((0.1, 0.4), 0.2), (245, 240, 230))], None


def kite(rng):
    corners = np.array([(0.1, 0), (0.4, 0.4), (-0.15, 1), (-0.3, 0.3)])
    return [(corners, (150, 70, 190)), (corners[:3], (250, 210, 70))], None


# kind: (how many at most, height, where its foot is), as shares of the image's height
KINDS = {
    tree: (2, 0.55, 0.66),
    kite: (2, 0.17, 0.26),
    person: (3, 0.4, 0.86),
    ball: (3, 0.09, 0.93),
}


def scene(height, width, rng):
    """The picture, its label mask, and a COCO record for each object."""
    sky = np.linspace((140, 190, 235), (215, 232, 245), height * ZOOM).astype("u1")
    image = Image.fromarray(np.repeat(sky[:, None], width * ZOOM, 1))
    mask, records = Image.new("L", image.size), []

    def paint(polygon, color, name):
        corners = (polygon * ZOOM).ravel().tolist()
        ImageDraw.Draw(image).polygon(corners, tuple(map(int, color)))
        ImageDraw.Draw(mask).polygon(corners, CLASSES.index(name))

    across = np.linspace(0, width, 40)
    hill = np.c_[across, height * (0.56 + 0.03 * np.sin(across / 50 + rng.uniform(0, 6)))]
    paint(np.vstack([hill, (width, height), (0, height)]), (125, 170, 95), "grass")
    for kind, (most, tall, foot) in KINDS.items():
        for place in rng.permutation(4)[: rng.integers(1, most + 1)]:
            scale = min(height, width) * tall * rng.uniform(0.85, 1.1)
            x = np.clip((place + rng.uniform(0.3, 0.7)) * width / 4, scale / 2, width - scale / 2)
            origin = np.array([x, height * (foot + rng.uniform(-0.04, 0.04)) - scale])
            parts, points = kind(rng)
            polygons = [(polygon * scale + origin).round(1) for polygon, _ in parts]
            for polygon, (_, color) in zip(polygons, parts, strict=True):
                paint(polygon, color, kind.__name__)
            low, high = np.vstack(polygons).min(0), np.vstack(polygons).max(0)
            record = {"category_id": CLASSES.index(kind.__name__), "iscrowd": 0}
            record["bbox"] = [*low.tolist(), *(high - low).round(1).tolist()]
            if points is not None:
                marked = np.c_[(points * scale + origin).round(1), np.full(len(points), 2)]
                record["keypoints"] = marked.ravel().tolist()
            records.append(record)
    return image.reduce(ZOOM), mask.resize((width, height), Image.Resampling.NEAREST), records


def main():
    rng, images, annotations = np.random.default_rng(3), [], []
    for folder in ("detection", "segmentation/images", "segmentation/masks"):
        (ROOT / folder).mkdir(parents=True, exist_ok=True)
    for number, (height, width) in enumerate(SIZES, 1):
        image, mask, records = scene(height, width, rng)
        name = f"park_{number}_generated"
        for folder in ("detection", "segmentation/images"):
            image.save(ROOT / folder / f"{name}.jpg", quality=88)
        mask.save(ROOT / "segmentation/masks" / f"{name}.png")
        images.append({"id": number, "file_name": f"{name}.jpg", "height": height, "width": width})
        annotations += [record | {"image_id": number} for record in records]
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES) if index > 1]
    categories[1] |= {"keypoints": POINTS, "skeleton": [(a + 1, b + 1) for a, b in LIMBS]}
    annotations = [record | {"id": index} for index, record in enumerate(annotations, 1)]
    document = {"images": images, "categories": categories, "annotations": annotations}
    (ROOT / "detection/annotations.json").write_text(json.dumps(document) + "\n")
    (ROOT / "segmentation/classes.txt").write_text("\n".join(CLASSES) + "\n")


if __name__ == "__main__":
    main()

"""The lists in VOC's ImageSets folder, which its boxes and its label masks both go by."""

from contextlib import suppress

from vistx.data.formats.tree import Tree, folded, split_in
from vistx.errors import VistxError


def image_sets(tree: Tree, task: str) -> dict[str, list[str]]:
    """The splits of each stem. The lists for one class, such as cat_train.txt, are passed over."""
    splits: dict[str, list[str]] = {}
    for file in tree.named(f"imagesets/({task}/)?[a-z]+", ".txt"):
        with suppress(VistxError):
            name = file.name.rpartition("/")[2][:-4]
            for line in tree.text(file).splitlines():
                splits.setdefault(folded(line.strip()), []).append(split_in(name) or name)
    return splits

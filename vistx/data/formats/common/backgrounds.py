"""Find the background images of a set in which each labelled image has a label file of its own."""

from collections.abc import Mapping

from vistx.data.folders import File
from vistx.data.formats.common.names import folder_of
from vistx.data.formats.common.tree import FileTree


def find_background_images(tree: FileTree, pairs: Mapping[File, File]) -> list[File]:
    """Return the images that have no label file, and yet belong to the set.

    An image belongs to the set if it shares a folder with a labelled image, or lies below a folder
    named `images`. If the label files lie beside their images, any folder belongs to the set.

    Args:
        tree: The files of the set.
        pairs: The image of each label file.
    """
    labelled = set(pairs.values())
    image_folders = {folder_of(image.name) for image in labelled}
    label_folders = {folder_of(file.name) for file in pairs}
    are_labels_beside_images = bool(image_folders) and image_folders <= label_folders

    backgrounds = []
    for image in tree.images:
        if image in labelled:
            continue
        folder = folder_of(image.name)
        is_below_images = "images" in folder.lower().split("/")
        if are_labels_beside_images or folder in image_folders or is_below_images:
            backgrounds.append(image)
    return backgrounds

"""Find the *background* images, which have no objects, in a format with a label file per image."""

from collections.abc import Mapping

from vistx.data.folders import File
from vistx.data.formats.common.names import folder_of
from vistx.data.formats.common.tree import FileTree


def find_background_images(tree: FileTree, pairs: Mapping[File, File]) -> list[File]:
    """Return the images that have no label file, and yet belong to the dataset.

    An image belongs to the dataset if it shares a folder with a labelled image, or is below a
    folder named `images`. If the label files are beside their images, every image belongs.

    Args:
        tree: The files of the dataset.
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

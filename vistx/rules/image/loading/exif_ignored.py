"""exif-ignored: a photo is loaded on its side."""

from collections.abc import Iterator

from vistx.records.finding import Level
from vistx.rules.image.loading.stored_file import (
    USE_VISTX,
    is_loaded_as_stored,
    loader_name,
    stored_file,
)
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import LOADING, Violation

# How a photo looks if its EXIF orientation is ignored. With 5 to 8, it is sideways.
_LOOKS = {2: "mirrored", 3: "upside down", 4: "upside down"}


class ExifIgnored(Rule):
    """This rule checks whether a file with an orientation tag was loaded as it is stored."""

    code = "exif-ignored"
    level = Level.WARNING
    scope = Scope.ITEM
    judges_joined = True
    docs = Docs(
        summary="The loader ignores a file's orientation tag.",
        finds="""
            A file has an EXIF orientation, and the loader gives its pixels as they are stored. A
            bare folder is taken to be read by `ImageFolder`'s default loader, which does that.
        """,
        why="Every viewer shows the photo upright, but the model gets it sideways or upside down.",
        example="""
            import os, vistx
            from PIL import Image
            from torchvision.datasets import ImageFolder

            os.makedirs("photos/cat", exist_ok=True)
            exif = Image.Exif()
            exif[274] = 6  # as a phone that is held upright writes it
            Image.linear_gradient("L").save("photos/cat/1.jpg", exif=exif)
            findings = vistx.diagnose(ImageFolder("photos"))
        """,
        fix="""
            findings = vistx.diagnose(ImageFolder("photos", loader=vistx.read_image))
        """,
        leaves_alone="Loaders that turn the photo, such as `cv2.imread` or `exif_transpose`.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        stored = image.shared(stored_file)
        if not stored or not stored.orientation:
            return
        is_turned = any(run.name == "exif_transpose" for run in image.runs)
        if is_turned or not is_loaded_as_stored(image, stored):
            return
        look = _LOOKS.get(stored.orientation, "sideways")
        message = f"{loader_name(image)} ignores the file's orientation tag, and gives it {look}."
        yield Violation(ExifIgnored, LOADING, message, USE_VISTX)

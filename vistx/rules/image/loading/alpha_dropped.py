"""alpha-dropped: the loader exposes the colours under transparent pixels."""

from collections.abc import Iterator

import numpy as np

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

# A pixel with a lower alpha, of 255, counts as transparent.
_HALF_OPAQUE = 128
_CHANNELS_WITH_ALPHA = (2, 4)  # LA and RGBA
# A smaller share is rounded up to this, so that the message never says 0%.
_MIN_SHOWN_SHARE = 0.01


class AlphaDropped(Rule):
    """This rule checks whether a transparent file was loaded as its bare colour channels."""

    code = "alpha-dropped"
    level = Level.WARNING
    scope = Scope.ITEM
    skips_measurements = True
    docs = Docs(
        summary="The loader bares the colours under transparent pixels.",
        finds="""
            A file has transparent pixels, and the loader drops the alpha channel as
            `convert("RGB")` does. A bare folder is taken to be read by `ImageFolder`'s default
            loader, which does that.
        """,
        why="The model sees the black or stray colours there, which no viewer shows.",
        example="""
            import os, vistx
            from PIL import Image
            from torchvision.datasets import ImageFolder

            os.makedirs("logos/a", exist_ok=True)
            logo = Image.new("RGBA", (32, 32), (0, 255, 0, 0))
            logo.paste((0, 0, 0, 255), (8, 8, 24, 24))
            logo.save("logos/a/1.png")
            findings = vistx.diagnose(ImageFolder("logos"))
        """,
        fix="""
            findings = vistx.diagnose(ImageFolder("logos", loader=vistx.read_image))
        """,
        leaves_alone="Opaque RGBA files, and loaders that keep the alpha or paste on a background.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        stored = image.shared(stored_file)
        if not stored or not stored.has_transparency:
            return
        is_palette = getattr(image.trace.output, "mode", None) == "P"
        keeps_alpha = stored.loaded.channels in _CHANNELS_WITH_ALPHA or is_palette
        # vistx read a bare file itself, so what it kept says nothing about the user's loader.
        if keeps_alpha and not image.is_bare_file:
            return
        if not is_loaded_as_stored(image, stored):
            return
        alpha = np.asarray(stored.picture.convert("RGBA").getchannel("A"))
        share = float((alpha < _HALF_OPAQUE).mean())
        if share:
            message = (
                f"{loader_name(image)} drops the transparency, which bares the colours hidden "
                f"under {max(share, _MIN_SHOWN_SHARE):.0%} of the image."
            )
            fix = f"{USE_VISTX} It puts white behind them."
            yield Violation(AlphaDropped, LOADING, message, fix, weight=share)

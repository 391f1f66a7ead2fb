"""mostly-padding: a result holds more padding than picture."""

from collections.abc import Iterator

from vistx.records.finding import Level
from vistx.records.sample import padding_share
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Violation

# Above this share, the model computes more on padding than on the picture.
_MAX_SHARE = 0.5


class MostlyPadding(Rule):
    """This rule measures the share of padding in each result's padding mask."""

    code = "mostly-padding"
    level = Level.NOTE
    scope = Scope.ITEM
    docs = Docs(
        summary="Over half of a result is padding.",
        finds="The steps together leave more padding than real pixels in a result.",
        why="The model computes on the padding all the same, and the subject gets few pixels.",
        example="""
            import torch, vistx

            images = [torch.rand(3, 20, 64)]
            findings = vistx.diagnose(vistx.transforms.Letterbox(64), images)
        """,
        fix="""
            findings = vistx.diagnose(vistx.transforms.ResizeToFit(64), images)
        """,
        leaves_alone="The padding of a batch, which `vistx plan` measures.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        if not image.result:
            return
        share = padding_share([image.result])
        if share and share > _MAX_SHARE:
            message = (
                f"{share:.0%} of the result is padding, on which the model computes all the same."
            )
            fix = "Pad or warp less. With vistx.pad_collate and vistx.exact, sizes may differ."
            yield Violation(MostlyPadding, None, message, fix, weight=share)

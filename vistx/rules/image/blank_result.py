"""blank-result: a step leaves nothing of the picture."""

from collections.abc import Iterator, Sequence

from vistx.records.finding import Level
from vistx.records.layout import is_one_color
from vistx.rules.checked_set import CheckedSet
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Occurrences, Violation
from vistx.wording import capitalize_first

# A random crop now and then lands on a plain sky, so a few blank results are no mistake.
_MAX_BLANK_SHARE = 0.1


class BlankResult(Rule):
    """This rule blames a flat result on the last step whose input was not flat."""

    code = "blank-result"
    level = Level.WARNING
    scope = Scope.SET
    merges_steps = True
    skips_measurements = True
    docs = Docs(
        summary="Many results are one flat colour.",
        finds="An image is one flat colour in over a tenth of the items, though its input was not.",
        why="The model is asked to learn a label from an image that shows nothing.",
        example="""
            import torch, vistx

            images = [0.9 * torch.rand(3, 32, 32) for _ in range(4)]
            findings = vistx.diagnose(lambda image: image.to(torch.uint8), images)
        """,
        fix="""
            findings = vistx.diagnose(lambda image: (255 * image).to(torch.uint8), images)
        """,
        leaves_alone="Images that were flat from the start, an occasional empty crop, and depth.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        if not image.result or not is_one_color(image.result.values()):
            return
        for run in reversed(image.image_runs):
            if not is_one_color(run.before.values()):
                message = f"{capitalize_first(run.name)} leaves one flat colour of an image."
                fix = "Look at the range and the dtype of its values, and at where it crops."
                yield Violation(BlankResult, run.position, message, fix)
                return

    def confirm(self, seen: Sequence[Occurrences], checked: CheckedSet) -> Sequence[Occurrences]:
        """Keep the violations only if some output is blank in many items."""
        blanks_by_path: dict[str, int] = {}
        for found in seen:
            for path, count in found.outputs.items():
                blanks_by_path[path] = blanks_by_path.get(path, 0) + count
        most_blanks = max(blanks_by_path.values(), default=0)
        if most_blanks > _MAX_BLANK_SHARE * checked.count:
            return seen
        return ()

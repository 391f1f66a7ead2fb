"""channels-reversed: OpenCV's blue-first channels are taken for RGB."""

from collections.abc import Iterator
from enum import Enum, auto

from vistx.data.statistics import channel_order_of
from vistx.records.finding import Level
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import Violation

_LEAD = "The channels are in OpenCV's order, blue first, and"


class _ChannelsReversedCase(Enum):
    """The milder case of the rule. Blue first with the statistics of RGB has no case."""

    STATISTICS_TOO = auto()  # the mean and std are blue first as well


class ChannelsReversed(Rule):
    """This rule compares the channel order of a BGR result with that of a well-known mean."""

    code = "channels-reversed"
    level = Level.WARNING
    scope = Scope.ITEM
    skips_measurements = True
    docs = Docs(
        summary="Channels in OpenCV's order get the mean and std of RGB.",
        finds="""
            An image that OpenCV has read keeps its blue channel first, and is normalised with the
            ImageNet, CIFAR or CLIP statistics of RGB. It is a note if these are reversed too.
        """,
        why="Pretrained weights see red as blue, which costs accuracy and raises no error.",
        example="""
            import os, cv2, vistx
            from PIL import Image
            from torchvision import transforms
            from torchvision.datasets import ImageFolder

            os.makedirs("photos/a", exist_ok=True)
            Image.new("RGB", (32, 32), "orange").save("photos/a/1.png")
            normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
            transform = transforms.Compose([transforms.ToTensor(), normalize])
            findings = vistx.diagnose(ImageFolder("photos", transform, loader=cv2.imread))
        """,
        fix="""
            def read(path):
                return cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)

            findings = vistx.diagnose(ImageFolder("photos", transform, loader=read))
        """,
        leaves_alone="Statistics of your own, which say nothing of the order that the model wants.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        result = image.result
        if not (result and result.is_bgr and result.normalizations):
            return
        run = next((run for run in image.image_runs if run.after.normalizations), None)
        mean, _ = result.statistics
        order = channel_order_of(mean)
        if not run or not order:
            return
        if order == "RGB":
            message = f"{_LEAD} {run.name} gives them the mean and std of red first."
            fix = "Convert after reading, with cv2.cvtColor(image, cv2.COLOR_BGR2RGB)."
            yield Violation(ChannelsReversed, run.position, message, fix)
        else:
            message = f"{_LEAD} so are the mean and std of {run.name}."
            fix = "That suits weights from Caffe. Most others, torchvision's too, expect red first."
            case = _ChannelsReversedCase.STATISTICS_TOO
            yield Violation(
                ChannelsReversed, run.position, message, fix, level=Level.NOTE, case=case
            )

"""Everything that a user has chosen."""

import math
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, Field, InstanceOf, ValidationError, model_validator

from vistx.batching.strategies import STRATEGIES
from vistx.errors import VistxError, check_choice
from vistx.images.depth import Scaling, check_range
from vistx.models.runner import available_devices
from vistx.pipelines.pipeline import Pipeline
from vistx.session.plans import OWN_LOADER, Batching

Sort = Literal[
    "", "findings", "padding", "largest", "smallest",
    "class", "mode", "area", "-area", "aspect", "-aspect", "objects", "-objects",
]  # fmt: skip
RANGES = {
    "side": "longer side",
    "aspect": "width / height",
    "padding": "padding %",
    "objects": "objects",
    "object_side": "object size",
}
_IS_STRATEGY = AfterValidator(lambda x: check_choice("The strategy", x, [*STRATEGIES, OWN_LOADER]))
_IS_DEVICE = AfterValidator(lambda x: check_choice("The device", x, ["auto", *available_devices()]))
Strategy = Annotated[str, _IS_STRATEGY]


class Named(NamedTuple):
    name: str
    pipeline: InstanceOf[Pipeline]


class Filter(BaseModel, frozen=True):
    """Sizes and objects are those of the `stage`. Both ends belong to a range."""

    stage: Literal["before", "after"] = "before"
    name_part: str = ""
    of_class: str = ""
    mode: str = ""
    side_min: float | None = None
    side_max: float | None = None
    aspect_min: float | None = None
    aspect_max: float | None = None
    padding_min: float | None = None  # in %
    padding_max: float | None = None
    objects_min: float | None = None
    objects_max: float | None = None
    object_side_min: float | None = None
    object_side_max: float | None = None

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        ends = {x: (getattr(self, f"{x}_min"), getattr(self, f"{x}_max")) for x in RANGES}
        return {
            name: (-math.inf if low is None else low, math.inf if high is None else high)
            for name, (low, high) in ends.items()
            if (low, high) != (None, None)
        }

    @property
    def conditions(self) -> list[str]:
        """Return each condition in words, such as "padding % from 10 up to 30"."""
        texts = {"name": self.name_part.strip(), "class": self.of_class, "file mode": self.mode}
        conditions = [f"{title} “{text}”" for title, text in texts.items() if text]
        for name, (low, high) in self.ranges.items():
            words = [RANGES[name]]
            if name != "padding":
                words.append(f"{self.stage} the pipeline")
            if low > -math.inf:
                words.append(f"from {low:g}")
            if high < math.inf:
                words.append(f"up to {high:g}")
            conditions.append(" ".join(words))
        return conditions

    @property
    def is_set(self) -> bool:
        return bool(self.conditions)


class Settings(BaseModel, frozen=True):
    pipeline: InstanceOf[Pipeline] = Field(default_factory=Pipeline)
    name: str = ""
    partner: Named | None = None
    """The validation pipeline of a training one, or the other way round."""
    twins: tuple[Named, ...] = ()
    """Any further ones that go with these two, such as a test pipeline."""
    other: Named | None = None  # the one to compare with
    seed: int = Field(0, ge=0, title="The seed")
    value_range: Annotated[Scaling | None, AfterValidator(check_range)] = None

    batch_size: int | None = Field(4, ge=1, title="The batch size")
    max_pixels: int | None = Field(None, ge=1, le=2**62, title="The budget of pixels")
    multiple: int = Field(1, ge=1, le=2**24, title="The multiple")
    strategy: Strategy = "tight"
    shuffle: bool = False
    drawn: tuple[Strategy, ...] = ("sequential", "random", "sorted", "tight")
    find: str = ""

    model: str | None = None  # without one the FCN is pictured, but not judged
    pretrained: bool = False
    device: Annotated[str, _IS_DEVICE] = "auto"

    tab: str = "overview"
    page: int = Field(0, ge=0, title="The page")
    batch_page: int = Field(0, ge=0, title="The page")
    is_measuring: bool = True
    check: str = Field("", max_length=64)
    """Names a check of the whole set, by which to `show` and `sort`."""
    is_checking: bool = False
    """Whether that check is of these very settings, and so may start or go on."""
    show: str = ""
    sort: Sort = ""
    filter: Filter = Filter()
    survey: str = Field("", max_length=64)
    """Names the survey by which the images were selected."""
    is_scanning: bool = False

    @classmethod
    def of(cls, **values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            if cause := first.get("ctx", {}).get("error"):
                raise VistxError(str(cause)) from error
            key = str(first["loc"][0])
            message = first["msg"].replace("Input", cls.model_fields[key].title or key)
            raise VistxError(f"{message}, got {first['input']!r:.80}") from error

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if self.batch_size is None and self.max_pixels is None:
            raise VistxError("Give a batch size, a budget of megapixels, or both")
        return self

    @property
    def family(self) -> dict[str, Pipeline]:
        """Return the pipeline and all that an edit must keep in step with it, by name."""
        others = filter(None, [self.partner, *self.twins])
        return dict(others) | {self.name: self.pipeline}

    def batching(self, strategy: str | None = None) -> Batching:
        strategy = strategy or self.strategy
        bounds = self.batch_size, self.max_pixels
        return Batching(*bounds, strategy, self.multiple, self.shuffle, self.seed)

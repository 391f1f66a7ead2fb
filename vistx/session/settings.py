"""Everything that a user has chosen, validated.

The field names are also the keys of the state that the web page stores, and of saved links, so they
cannot change.
"""

import math
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, Field, InstanceOf, ValidationError, model_validator

from vistx.batching.strategies import STRATEGIES
from vistx.errors import VistxError, check_choice
from vistx.images.depth import DepthScaling, check_range
from vistx.models.runner import available_devices
from vistx.pipelines.pipeline import Pipeline
from vistx.session.plans import OWN_LOADER, SamplerArguments

Sort = Literal[
    "", "findings", "padding", "largest", "smallest",
    "class", "mode", "area", "-area", "aspect", "-aspect", "objects", "-objects",
]  # fmt: skip
"""The orders of the images. "" keeps the dataset's, and a minus sign puts the largest first.

"findings" and "padding" put the worst first, and "mode" is the file's Pillow mode. "largest" and
"smallest" go by the area after the pipeline, and "area" by that at the filter's `stage`.
"""

RANGE_TITLES = {
    "side": "longer side",
    "aspect": "width / height",
    "padding": "padding %",
    "objects": "objects",
    "object_side": "object size",
}
"""The numbers that a Filter can bound, each with its label on the page."""

# These keep the planner's arithmetic within int64.
_MAX_PIXEL_BUDGET = 2**62
_MAX_MULTIPLE = 2**24
# Some settings are cache keys that come from the browser, so their length is bounded.
_MAX_KEY_LENGTH = 64
# An error quotes this much of a bad value.
_QUOTED_CHARACTERS = 80


def _check_strategy(name: str) -> str:
    return check_choice("The strategy", name, [*STRATEGIES, OWN_LOADER])


def _check_device(name: str) -> str:
    return check_choice("The device", name, ["auto", *available_devices()])


Strategy = Annotated[str, AfterValidator(_check_strategy)]


class NamedPipeline(NamedTuple):
    """A pipeline, with the name that the page shows for it."""

    name: str
    pipeline: InstanceOf[Pipeline]


class Filter(BaseModel, frozen=True):
    """The conditions by which the Data tab selects images. "" or None means no condition.

    Each of `RANGE_TITLES` has a `_min` and a `_max`, and both ends belong to the range. Sizes and
    objects are those before or after the pipeline, as `stage` says.
    """

    stage: Literal["before", "after"] = "before"
    name_part: str = ""
    of_class: str = ""
    mode: str = ""  # the file's Pillow mode, such as "RGB"
    side_min: float | None = None
    side_max: float | None = None
    aspect_min: float | None = None
    aspect_max: float | None = None
    padding_min: float | None = None  # in percent
    padding_max: float | None = None
    objects_min: float | None = None
    objects_max: float | None = None
    object_side_min: float | None = None
    object_side_max: float | None = None

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The (low, high) of each number that is bounded. An open end is infinite."""
        ranges = {}
        for name in RANGE_TITLES:
            low = getattr(self, f"{name}_min")
            high = getattr(self, f"{name}_max")
            if low is None and high is None:
                continue
            if low is None:
                low = -math.inf
            if high is None:
                high = math.inf
            ranges[name] = (low, high)
        return ranges

    @property
    def conditions(self) -> list[str]:
        """Each condition in words, such as "padding % from 10 up to 30"."""
        texts = {"name": self.name_part.strip(), "class": self.of_class, "file mode": self.mode}
        conditions = [f"{title} “{text}”" for title, text in texts.items() if text]
        for name, (low, high) in self.ranges.items():
            words = [RANGE_TITLES[name]]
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
        """Whether it has any condition."""
        return bool(self.conditions)


class Settings(BaseModel, frozen=True):
    """All the choices that decide what a Session computes. Make one with `Settings.of`.

    The last fields steer three jobs that go through the whole dataset in the background:

        job                          may run if      its result is cached under
        measure the output sizes     is_measuring
        look for mistakes            is_checking     check
        gather the statistics        is_scanning     survey
    """

    pipeline: InstanceOf[Pipeline] = Field(default_factory=Pipeline)
    name: str = ""
    """The pipeline's name."""
    partner: NamedPipeline | None = None
    """The validation pipeline of a training one, or the other way round."""
    twins: tuple[NamedPipeline, ...] = ()
    """Any further pipelines that go with these two, such as one for testing."""
    other: NamedPipeline | None = None
    """The pipeline that the user compares this one with."""
    seed: int = Field(0, ge=0, title="The seed")
    value_range: Annotated[DepthScaling | None, AfterValidator(check_range)] = None
    """How files of more than 8 bits are scaled when they are read."""

    batch_size: int | None = Field(4, ge=1, title="The batch size")
    max_pixels: int | None = Field(None, ge=1, le=_MAX_PIXEL_BUDGET, title="The budget of pixels")
    """The most pixels in a padded batch. The web page shows it in megapixels."""
    multiple: int = Field(1, ge=1, le=_MAX_MULTIPLE, title="The multiple")
    """A batch's padded height and width are rounded up to a multiple of this."""
    strategy: Strategy = "tight"
    """How images are put into batches: as in `plan_batches`, or as the user's own loader does."""
    shuffle: bool = False
    drawn: tuple[Strategy, ...] = ("sequential", "random", "sorted", "tight")
    """The strategies whose batches are shown side by side."""
    find: str = ""
    """A part of the name of an image whose batch is to be shown."""

    model: str | None = None
    """The model's name. If None, an example model is shown, and the checks ignore it."""
    pretrained: bool = False
    device: Annotated[str, AfterValidator(_check_device)] = "auto"

    tab: str = "overview"
    page: int = Field(0, ge=0, title="The page")
    """Which few images are in view. `batch_page` is the same for batches."""
    batch_page: int = Field(0, ge=0, title="The page")
    is_measuring: bool = True
    """Whether the dataset's images may be decoded to measure their sizes. Cancel turns it off."""
    check: str = Field("", max_length=_MAX_KEY_LENGTH)
    """The cache key of a check of the whole dataset, whose findings `show` and `sort` use."""
    is_checking: bool = False
    """Whether that check belongs to the current settings, and so may start or continue."""
    show: str = ""
    """The id of a finding, to select only the images that have it."""
    sort: Sort = ""
    filter: Filter = Filter()
    survey: str = Field("", max_length=_MAX_KEY_LENGTH)
    """The cache key of the dataset statistics by which the images were selected."""
    is_scanning: bool = False
    """Whether the statistics are to cover every image, and not only a sample."""

    @classmethod
    def of(cls, **values: object) -> Self:
        """Validate the values, and raise a VistxError that names the first bad one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise VistxError(cls._describe(error)) from error

    @classmethod
    def _describe(cls, error: ValidationError) -> str:
        first = error.errors()[0]
        own_error = first.get("ctx", {}).get("error")  # what one of the validators here raised
        if own_error:
            return str(own_error)
        field_name = str(first["loc"][0])
        title = cls.model_fields[field_name].title or field_name
        message = first["msg"].replace("Input", title)  # pydantic says "Input should be ..."
        return f"{message}, got {repr(first['input'])[:_QUOTED_CHARACTERS]}"

    @model_validator(mode="after")
    def _check_batches_are_bounded(self) -> Self:
        if self.batch_size is None and self.max_pixels is None:
            raise VistxError("Give a batch size, a budget of megapixels, or both")
        return self

    @property
    def family(self) -> dict[str, Pipeline]:
        """The pipeline, its `partner` and its `twins` by name, such as "train", "val" and "test".

        A fix is tried on all of them, so that it does not make training and validation disagree.
        """
        family = {}
        for relative in (self.partner, *self.twins):
            if relative:
                family[relative.name] = relative.pipeline
        family[self.name] = self.pipeline
        return family

    def sampler_arguments(self, strategy: str | None = None) -> SamplerArguments:
        """Return the arguments for a BucketBatchSampler with this strategy, or the chosen one."""
        return SamplerArguments(
            batch_size=self.batch_size,
            max_pixels=self.max_pixels,
            strategy=strategy or self.strategy,
            multiple=self.multiple,
            shuffle=self.shuffle,
            seed=self.seed,
        )

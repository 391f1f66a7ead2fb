"""`Entry`, the description of one transform. `vistx.steps.catalog` is the table of all entries."""

import inspect
from dataclasses import KW_ONLY, dataclass, field

from vistx._compat import cached_property
from vistx.errors import VistxError
from vistx.steps.adapters import adapter_of
from vistx.steps.adapters.albumentations import AlbumentationsAdapter
from vistx.steps.adapters.base import Adapter
from vistx.steps.effects import Effect
from vistx.steps.params import Param, to_json_value


@dataclass(frozen=True)
class Entry:
    """A description of one transform class: the arguments that it takes, and what it does.

    With an entry, a transform can be edited in the web app's pipeline editor, saved as JSON and
    exported as Python code. To add one, append it to `ENTRIES` in a module of
    `vistx.steps.entries`. The tests in tests/steps then compare its effect with the real transform.

    The transform must keep each argument in an attribute of the same name, since the editor reads
    the arguments back from the user's own object.

    Attributes:
        class_or_name: The transform's class. For albumentations, which may not be installed, it is
            the name of the class.
        summary: A few words on what the transform does, for the editor's menu.
        effect: What it does to sizes, axes and the padding mask. `vistx.steps.effects` has a table
            to choose from.
        params: A `Param` for each argument of the constructor, by that argument's name, in the
            order of the editor's controls. `vistx.steps.params` has a table of the kinds, and
            `vistx.steps.entries.common` the usual params.
        needs_targets: Whether the transform fails on an image without its boxes or label mask.

    Example:
        >>> from torchvision.transforms import v2
        >>> from vistx.steps.effects import ColorEffect
        >>> from vistx.steps.entries.common import chance, int_in_range
        >>> entry = Entry(
        ...     v2.RandomPosterize,
        ...     summary="Keep fewer bits by chance",
        ...     effect=ColorEffect(),
        ...     params={"bits": int_in_range(default=4, low=0, high=8), "p": chance()},
        ... )
        >>> entry.name
        'v2.RandomPosterize'
    """

    class_or_name: type | str
    _: KW_ONLY
    summary: str
    effect: Effect
    params: dict[str, Param] = field(default_factory=dict)
    needs_targets: bool = False

    @property
    def adapter(self) -> Adapter:
        """What is particular to the transform's library, such as how to build and call it."""
        if isinstance(self.class_or_name, str):
            return AlbumentationsAdapter()
        return adapter_of(self.class_or_name)

    @property
    def cls(self) -> type:
        """The transform's class. For albumentations this imports it, and raises if missing."""
        if isinstance(self.class_or_name, str):
            return self.adapter.find_class(self.class_or_name)
        return self.class_or_name

    @property
    def title(self) -> str:
        """The name of the class, such as "Pad"."""
        if isinstance(self.class_or_name, str):
            return self.class_or_name
        return self.class_or_name.__name__

    @property
    def name(self) -> str:
        """The name in the catalog and in JSON, such as "v2.Pad"."""
        return f"{self.adapter.name}.{self.title}"

    @cached_property
    def signature(self) -> inspect.Signature:
        """The signature of the constructor."""
        return inspect.signature(self.cls)

    def constructor_default(self, argument: str) -> object:
        """Return the constructor's own default for an argument, as a JSON value, or raise.

        That is the value of an argument that a pipeline's JSON leaves out. It may differ from the
        `default` of the argument's `Param`, with which the editor adds a new step.
        """
        parameter = self.signature.parameters[argument]
        if parameter.default is parameter.empty:
            raise VistxError(f"{self.name} needs the argument {argument!r}")
        return to_json_value(parameter.default)

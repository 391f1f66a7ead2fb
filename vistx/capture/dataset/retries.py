"""Notice a dataset that catches an item's error, and returns another image in its place."""

from collections.abc import Collection
from dataclasses import dataclass

from vistx.data.folders import suffix_of
from vistx.images.files import SUFFIXES


@dataclass
class Caught:
    """An error that has reached the dataset's own code."""

    error: Exception
    file: str | None  # the last that was opened before it
    is_from_step: bool
    is_retried: bool = False  # whether `__getitem__` then called itself

    def has_replaced_item(self, returned_files: Collection[str]) -> bool:
        """Tell that from the usual uses of try and except, such as a miss in a cache."""
        if self.is_retried:
            return True
        if self.file is None or self.file in returned_files:
            return False
        if suffix_of(self.file) not in SUFFIXES:
            return False
        is_missing = isinstance(self.error, FileNotFoundError)  # and so it is not `file`
        return self.is_from_step or (isinstance(self.error, OSError) and not is_missing)

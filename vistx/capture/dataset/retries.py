"""Notice a dataset that catches an item's error, and returns another image in its place.

Such a dataset trains without complaint, though some of its images never reach the model:

    try:
        return self.transform(Image.open(self.paths[index]))
    except OSError:
        return self[index + 1]
"""

from collections.abc import Collection
from dataclasses import dataclass

from vistx.data.folders import suffix_of
from vistx.images.files import SUFFIXES


@dataclass
class CaughtError:
    """An error that has reached the dataset's own code, which may have caught it.

    Attributes:
        error: The exception.
        file: The last file that was opened before the error, if any.
        is_from_step: Whether a step raised the error.
        is_retried: Whether `__getitem__` called itself afterwards.
    """

    error: Exception
    file: str | None
    is_from_step: bool
    is_retried: bool = False

    def has_replaced_item(self, returned_files: Collection[str]) -> bool:
        """Return whether the dataset gave an image up for this error, and returned another.

        Most uses of try and except are harmless, such as a miss in a cache. `returned_files` are
        the files whose pixels went into the item.
        """
        if self.is_retried:
            return True
        if self.file is None or self.file in returned_files:
            return False
        if suffix_of(self.file) not in SUFFIXES:
            return False
        if self.is_from_step:
            return True
        # `file` exists, so an error for a missing file is about some other file.
        return isinstance(self.error, OSError) and not isinstance(self.error, FileNotFoundError)

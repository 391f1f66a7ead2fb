"""Distinguish the user's own code from that of libraries, and list the exceptions it may raise."""

import os
import sys
import sysconfig
from functools import lru_cache
from types import FunctionType, ModuleType

FAILURES = (Exception, SystemExit)
"""What to catch around the user's code. A `sys.exit()` in a dataset must not end the check."""

_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
# `is_user_file` is asked about each function that runs while a dataset's `__getitem__` is watched.
# Those functions are in fewer files than this.
_CACHED_FILES = 4096


@lru_cache(_CACHED_FILES)
def is_user_file(file: str) -> bool:
    """Return whether a source file is neither an installed package's nor Python's own.

    A package that is installed as editable counts as the user's, so callers rule out vistx by name.
    """
    if "site-packages" in file or "dist-packages" in file:
        return False
    return not file.startswith((_STANDARD_LIBRARY, "<frozen", "<string"))


def is_users_definition(value: type | FunctionType | ModuleType) -> bool:
    """Return whether a class, a function or a module is defined in the user's own code."""
    module_name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    package = module_name.partition(".")[0]
    if module_name in sys.builtin_module_names or package == "vistx":
        return False
    # What a notebook defines has no file, and is the user's.
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return is_user_file(file or "")

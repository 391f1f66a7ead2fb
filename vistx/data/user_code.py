"""Tell the user's own code from that of libraries, and name the ways in which it may fail."""

import os
import sysconfig
from functools import lru_cache

FAILURES = (Exception, SystemExit)
"""A `sys.exit()` in a dataset or a step is that item's failure, and must not end the check."""

_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


@lru_cache(4096)
def is_users(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return not is_installed and not file.startswith((_STANDARD_LIBRARY, "<frozen", "<string"))

"""Parse the text of a pipeline file into plain dicts and lists.

The module `document` says what the dicts and lists must contain.
"""

import json
from collections import Counter

from vistx.errors import VistxError
from vistx.limits import Limits

FORMAT_VERSION = 2
"""The version that is written. Every earlier version is still read.

It is here and not in `document`, so that writing a pipeline does not import pydantic.
"""


def load_json(text: str | bytes, limits: Limits) -> object:
    """Parse JSON, or raise a VistxError if it is too long, is invalid or repeats a key."""
    # A str is measured in characters, so that a huge one is refused before it is encoded.
    if len(text) > limits.pipeline_bytes:
        raise VistxError(f"a pipeline has at most {limits.pipeline_bytes:,} bytes, got more")
    try:
        if isinstance(text, str):
            # json skips the byte-order mark that Windows editors write only if it is given bytes.
            text = text.encode()
        return json.loads(text, object_pairs_hook=_dict_with_unique_keys)
    except ValueError as error:
        raise VistxError(f"this is not valid JSON: {error}") from error
    except RecursionError as error:
        raise VistxError("this JSON is nested too deeply to be a pipeline") from error


def _dict_with_unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Refuse a repeated key, of which json would silently keep the last value."""
    counts = Counter(key for key, _ in pairs)
    for key, count in counts.items():
        if count > 1:
            raise ValueError(f"{key!r} is given {count} times in one object")
    return dict(pairs)

"""Parse JSON, with errors that can be shown to the user."""

import json

from vistx.errors import VistxError


def parse_json(text: str) -> object:
    """Return the value that a file's text holds. Raise `VistxError` if it is empty or not JSON."""
    if not text.strip():
        raise VistxError("the file is empty")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise VistxError(f"it is not valid JSON: {error}") from error

"""Where the images come from: samples, an upload, or a folder on this machine."""

from typing import Any

from vistx import limits
from vistx.data.bundled import CLIPS, SAMPLE_SETS, SQUARES, STILLS
from vistx.images.files import SUFFIXES
from vistx.ui.library import Collection, open_folder, open_samples
from vistx.ui.widgets import render, widget
from vistx.ui.workbench import Workbench

# The presets that these samples are meant for.
_PRESET_FOR = {SQUARES: "None", CLIPS: "SlowFast clip"}


def build(workbench: Workbench) -> None:
    """In public mode, no handler exists that reads a path of the server."""
    library, local = workbench.library, not workbench.is_public

    def described(token: Any) -> dict[str, str]:
        collection = library.get(str(token))
        return {"images": token, "html": _status(collection), "samples": _sample_set(collection)}

    def uploaded(request: Any) -> dict[str, str]:
        return described(library.add(workbench.uploads.claim(request["files"])))

    def folder(path: Any) -> dict[str, str]:
        return described(library.add(open_folder(str(path))))

    markup = render(
        "images.html",
        presets=_PRESET_FOR,
        stills=STILLS,
        clips=CLIPS,
        sample_sets=SAMPLE_SETS,
        first=library.first,
        first_samples=_sample_set(library.first),
        local=local,
        status=_status(library.first),
        limits=limits,
        suffixes=sorted(SUFFIXES),
    )
    server = (described, uploaded, folder) if local else (described, uploaded)
    widget("images", "images.js", markup=markup, server=server)


def _sample_set(collection: Collection) -> str:
    name = collection.title
    return name if name in SAMPLE_SETS and collection is open_samples(name) else ""


def _status(collection: Collection) -> str:
    labels = set(collection.images.labels) - {None}
    return render("loaded.html", collection=collection, labels=len(labels))

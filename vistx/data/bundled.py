"""The sample folders that come with vistx."""

from pathlib import Path

# A wheel carries the samples inside the package, and a checkout keeps them in assets/.
_IN_WHEEL = Path(__file__).with_name("samples")
_IN_CHECKOUT = Path(__file__).parents[2] / "assets" / "samples"
_ROOT = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT

# The titles of the sample datasets in the menu of the web app.
MIXED_SIZES = "Mixed sizes"
SMALL_OBJECTS = "Small objects (generated)"
BOXES = "Boxes and keypoints (generated)"
MASKS = "Label masks (generated)"
SQUARES = "Four squares (255, 320, 320, 120)"  # their sides, in pixels
CLIPS = "Clip (generated)"

SAMPLE_SETS = {
    MIXED_SIZES: _ROOT / "mixed",
    SMALL_OBJECTS: _ROOT / "objects",
    BOXES: _ROOT / "detection",
    MASKS: _ROOT / "segmentation",
    SQUARES: _ROOT / "squares",
    CLIPS: _ROOT / "clips",
}
"""The folder of each sample dataset, by its title."""

SUITED_PRESETS = {
    BOXES: "Detection",
    MASKS: "Segmentation",
    SQUARES: "None",  # the name of the preset with no steps
    CLIPS: "SlowFast clip",
}
"""The name of the preset pipeline for each sample dataset that needs its own."""

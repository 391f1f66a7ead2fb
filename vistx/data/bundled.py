"""The sample folders that come with vistx."""

from pathlib import Path

# A wheel carries the samples inside the package; a checkout keeps them in assets/.
_BUNDLED = Path(__file__).with_name("samples")
_ROOT = _BUNDLED if _BUNDLED.is_dir() else Path(__file__).parents[2] / "assets" / "samples"

STILLS, CLIPS = "Mixed sizes", "Clip (generated)"
SQUARES = "Four squares (255, 320, 320, 120)"
BOXES, MASKS = "Boxes and keypoints (generated)", "Label masks (generated)"
SAMPLE_SETS = {
    STILLS: _ROOT / "mixed",
    "Small objects (generated)": _ROOT / "objects",
    BOXES: _ROOT / "detection",
    MASKS: _ROOT / "segmentation",
    SQUARES: _ROOT / "squares",
    CLIPS: _ROOT / "clips",
}
SUITED_PRESETS = {
    BOXES: "Detection",
    MASKS: "Segmentation",
    SQUARES: "None",
    CLIPS: "SlowFast clip",
}

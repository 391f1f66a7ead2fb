"""Redraw the tutorial's pictures from its own code: python assets/make_tutorial_pictures.py"""

import re
from pathlib import Path

import PIL.Image

import vistx

DOCS = Path(__file__).parents[1] / "docs"


def main():
    scope = {}
    text = (DOCS / "tutorial.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), scope)
    for name, dataset in (("before", "Parks"), ("after", "MendedParks")):
        vistx.show(scope[dataset](), n=4).save(path := DOCS / f"pictures/tutorial_{name}.png")
        PIL.Image.open(path).convert("RGB").quantize().save(path, optimize=True)


if __name__ == "__main__":
    main()

"""Plant each label mistake into each style of dataset, and count those that diagnose names.

python -m benchmarks.label_mistakes [FOLDER_WITH_LABEL_MASKS]
"""

import argparse
import os
import tempfile
import time

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

from torch.utils.data import DataLoader, Subset

from tests.label_mistakes import CASES, MISTAKES, STYLES, plant, write_set
from vistx import diagnose, load_annotated
from vistx.data.bundled import MASKS, SAMPLE_SETS


def alarms(dataset, model):
    return [each for each in diagnose(dataset, model=model) if each.severity != "note"]


def score(root):
    named = alone = false_alarms = 0
    for style, mistake in CASES:
        code = MISTAKES[mistake][1]
        found, twin = (alarms(*plant(root, style, mistake, is_sound=x)) for x in (False, True))
        codes = [each.code for each in found]
        named, alone = named + (code in codes), alone + (codes == [code])
        false_alarms += bool(twin)
        if codes != [code] or twin:
            print(f"{mistake}, {style}: got {codes}; its twin got {[each.code for each in twin]}")
    print(
        f"{named} of {len(CASES)} named ({named / len(CASES):.0%}), {alone} by that finding alone"
    )
    print(f"{false_alarms} of {len(CASES)} twins have an error or a warning")


def speed(root, count):
    for mistake in ("own flip", "boxes stay"):
        for style in STYLES:
            dataset, _ = plant(root, style, mistake, is_sound=True)
            dataset = Subset(dataset, [index % len(dataset) for index in range(count)])
            start = time.perf_counter()
            for _ in DataLoader(dataset, 32, num_workers=2, collate_fn=len):
                pass
            middle = time.perf_counter()
            diagnose(dataset, workers=2)
            ratio = (time.perf_counter() - middle) / (middle - start)
            print(f"{MISTAKES[mistake][0]}, {style}: {ratio:.1f} times {middle - start:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", default=SAMPLE_SETS[MASKS], help="default: the samples"
    )
    parser.add_argument("--speed", type=int, metavar="N", help="time diagnose on N items instead")
    options = parser.parse_args()
    items = [x for x, _ in zip(load_annotated(options.folder), range(32), strict=False)]
    with tempfile.TemporaryDirectory() as scratch:
        root = write_set(scratch, [(image, target["segmentation"]) for image, target in items])
        speed(root, options.speed) if options.speed else score(root)


if __name__ == "__main__":
    main()

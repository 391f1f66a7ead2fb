"""Ten visitors upload, edit and run the model on a public workbench on loopback, on Linux.

python -m benchmarks.load [--minutes 9] [--visitors 10]
"""

import argparse
import hashlib
import io
import json
import random
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.helpers import picture, varied_sizes
from tests.ui.client import Visitor, served, settings
from vistx import Pipeline
from vistx.pipelines.presets import PRESETS
from vistx.pipelines.step import Step

SERVER = [sys.executable, "app.py", "--public"]
EDITS = 5
REPLAYED = 30


def files_of(seed):
    """Eight images, every other time with their boxes in a COCO file."""
    files, coco = {}, {"images": [], "annotations": [], "categories": [{"id": 1, "name": "thing"}]}
    for index, (height, width) in enumerate(varied_sizes(8, seed)):
        image = picture(6, 6, seed + index).resize((3 * width, 3 * height), 3)
        image.save(file := io.BytesIO(), "JPEG")
        files[name := f"{index}.jpg"] = file.getvalue()
        coco["images"].append({"id": index, "file_name": name})
        for n in range(5):
            box = [n * width // 3, n * height // 3, width, height]
            record = {"id": 5 * index + n, "image_id": index, "category_id": 1, "bbox": box}
            coco["annotations"].append(record)
    return files | ({"annotations.json": json.dumps(coco).encode()} if seed % 2 else {})


def visit(address, seed, times):
    """One upload, some edits and a model run. It gives a digest of all that was shown."""
    visitor, draw, shown = Visitor(address), random.Random(seed), []
    token = visitor.upload(files_of(seed))["value"]
    visitor.keep_open(token)

    def timed(kind, part, chosen):
        start = time.perf_counter()
        answer = visitor.ask(part, settings=chosen)
        times.setdefault(kind, []).append(time.perf_counter() - start)
        assert "value" in answer, answer
        shown.append(str(answer))

    for _ in range(EDITS):
        steps = (
            Step.of("vistx.ResizeToFit", size=draw.randint(96, 224)),
            Step.of("v2.RandomPerspective"),
            Step.of("v2.ColorJitter" if seed % 2 else "v2.RandAugment"),  # which takes no boxes
        )
        raw = settings("steps", Pipeline(steps), images=token, seed=draw.randrange(1000))
        timed("edit", "draw", raw)
        timed("findings", "findings", raw)
        time.sleep(0.5)
    timed("model", "verdict", raw)
    visitor.http.close()
    leave(address, visitor.session)
    return hashlib.sha256("".join(shown).encode()).hexdigest()


def leave(address, session):
    """As a browser does, by dropping its heartbeat."""
    with Visitor(address).http.stream("GET", f"/gradio_api/heartbeat/{session}") as beat:
        next(beat.iter_lines())


def usual_megabytes(process, seconds):
    """The median over that time, since one reading swings with the requests that are running."""
    readings = []
    for _ in range(50):
        time.sleep(seconds / 50)
        status = Path(f"/proc/{process.pid}/status").read_text()
        readings.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) // 1000)
    return statistics.median_low(readings)


def edits_beside_a_model_run(address):
    """The seconds of each edit made while another visitor's ResNet-50 looks for leaks."""
    runner, editor, seconds = Visitor(address), Visitor(address), []
    runner.draw(raw := settings("model", model="resnet50"))
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(runner.ask, "verdict", settings=raw)
        while not run.done():
            start = time.perf_counter()
            editor.draw(settings("steps", seed=len(seconds) + 1))
            seconds.append(time.perf_counter() - start)
    assert "value" in run.result(), run.result()
    return seconds


def peak_with_large_photos(address, process):
    """The megabytes that two visitors take, each with eight 12-megapixel photos, in every tab."""
    picture(30, 40).resize((4000, 3000), 3).save(file := io.BytesIO(), "JPEG")

    def look(visitor):
        token = visitor.upload({f"{n}.jpg": file.getvalue() for n in range(8)})["value"]
        visitor.keep_open(token)
        for pipeline in PRESETS["Keep sizes"], PRESETS["None"], PRESETS["Letterbox"]:
            for tab in "overview", "data", "steps", "batches", "model":
                visitor.draw(chosen := settings(tab, pipeline, images=token))
            for part, more in ("findings", {}), ("output", {"image": 0}), ("verdict", {}):
                visitor.ask(part, settings=chosen, **more)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(look, [Visitor(address), Visitor(address)]))
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1000


def describe(seconds):
    slow = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    return f"{len(seconds):5,}, median {statistics.median(seconds):.2f} s, 95% within {slow:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--visitors", type=int, default=10)
    options = parser.parse_args()
    digests, errors, crowded, alone, memory = {}, [], {}, {}, []

    with served(SERVER) as (address, process), ThreadPoolExecutor(options.visitors) as threads:
        end = time.monotonic() + 60 * options.minutes

        def keep_visiting(first):
            seed = first
            while time.monotonic() < end:
                try:
                    digests[seed] = visit(address, seed, crowded)
                except Exception as error:
                    errors.append(repr(error)[:300])
                seed += options.visitors

        visitors = threads.map(keep_visiting, range(options.visitors))
        for _ in range(9):
            memory.append(usual_megabytes(process, 60 * options.minutes / 9))
        list(visitors)

    with served(SERVER) as (address, _):
        seeds = random.Random(0).sample(sorted(digests), min(REPLAYED, len(digests)))
        differing = sum(visit(address, seed, alone) != digests[seed] for seed in seeds)
        beside = edits_beside_a_model_run(address)

    with served(SERVER) as (address, process):
        peak = peak_with_large_photos(address, process)

    print(f"{len(digests)} visits, {len(errors)} errors", *errors[:3], sep="\n")
    print(f"{differing} of {len(seeds)} differ from the same visit alone on a fresh server")
    print("resident MB:", *memory)
    for kind in crowded:
        print(f"{kind:9} crowded {describe(crowded[kind])}; alone {describe(alone[kind])}")
    print(f"edits beside a model run of {sum(beside):.1f} s: {describe(beside)}")
    print(f"two visitors with eight 12-megapixel photos each: {peak} MB at the peak")
    return bool(errors or differing)


if __name__ == "__main__":
    sys.exit(main())

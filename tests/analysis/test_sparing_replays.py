"""How often a full trace runs the user's code again, and that it loses nothing by sparing that."""

import numpy as np
import PIL.Image

import vistx
from tests.datasets import Files


def test_a_step_of_two_images_is_not_replayed_for_the_second_and_still_has_its_map(photos):
    calls = []

    class Disturb:
        """Changes the flow so much that its values do not show where they went."""

        def __call__(self, frame, flow):
            calls.append(frame.shape)
            flow += 50 * np.random.default_rng(0).random(flow.shape, np.float32)
            return frame[:, ::-1], flow[:, ::-1]

    def make(self, path):
        frame = np.array(PIL.Image.open(path))
        frame, flow = self.step(frame, np.load(path + ".npy"))
        return {"frame": frame, "flow": flow}

    dataset = Files(photos, make, step=Disturb())
    for path in dataset.paths:
        np.save(path + ".npy", np.array(PIL.Image.open(path), np.float32)[..., :2] / 50)
    trace = vistx.watch(dataset, 0).outputs['["flow"]']
    assert trace.steps[-1].source_map.layer().mirrors
    assert {channels for *_, channels in calls} == {3}

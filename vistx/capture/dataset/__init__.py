"""The watcher records what a dataset does to its images while it makes one item.

The dataset runs as it is, under `sys.settrace`. Each image that appears becomes an `ImageSnapshot`,
which names the snapshots that it may have been made from. Nothing is worked out here, so that the
dataset runs at nearly its own pace. `analysis/dataset` does that afterwards.

Take this dataset, whose `transform` is `v2.Compose([v2.ToImage(), v2.CenterCrop(64)])`:

       def __getitem__(self, index):
    1      image = cv2.imread(self.paths[index])
    2      sample = {"image": image, "mask": image[..., 0] // 128}
    3      scaled = sample["image"] / 255
    4      cropped = self.transform(scaled)
    5      return cropped, index

Python tells `recorder` of the call of `__getitem__`. That is the user's code, so `statements`
follows it line by line. `bytecode` has found out which variables each line reads and assigns.

1. Python does not trace `cv2.imread`, which is written in C, but `proxies` has put a proxy in the
   place of `cv2`. So `reading` notes the file, and adds snapshot 0, which has no sources.
2. The line reads `image`. Afterwards `statements` finds a new array in `sample`, and adds
   snapshot 1 with that source.
3. The line reads `sample`, which holds two images. Both become sources of snapshot 2, since the
   watcher cannot see which of them the division took.
4. `calls` opens a call for the Compose, and looks inside it. Of each step in there it sees only the
   arguments and the result, which `results` adds as snapshots 3 and 4.
5. The returned image has a snapshot already.

For a photo of 266×400 pixels, `history` then holds:

    order  line  shape          sources  call        outer calls
    0      1     (266, 400, 3)
    1      2     (266, 400)     0
    2      3     (266, 400, 3)  0, 1
    3      4     (3, 266, 400)  2        ToImage     Compose
    4      4     (3, 64, 64)    3        CenterCrop  Compose

The docstring of `vistx.analysis.dataset` goes on from this table.

Most of this package runs for every call or statement of the user's dataset, so keep it light.
"""

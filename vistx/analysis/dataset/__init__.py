"""Build an item's graph from the snapshots that the watcher has recorded.

This goes on from the example in `vistx.capture.dataset`, whose item is `(cropped, index)`:

    order  line                                  sources  call        outer calls
    0      image = cv2.imread(...)
    1      sample = {..., "mask": ...}           0
    2      scaled = sample["image"] / 255        0, 1
    3      cropped = self.transform(scaled)      2        ToImage     Compose
    4      cropped = self.transform(scaled)      3        CenterCrop  Compose

1. `watch` runs the recording, and then hands the item to `graph`.
2. `graph` takes the item apart. Output `[0]` is an image, and its snapshot is 4.
3. `parents` walks back from there. Snapshots 4 and 3 have one source each, but 2 has two. Its
   pixels are those of 0 with another scale, so 0 is its parent, and the mask is not. The image's
   *ancestry* is therefore 0, 2, 3, 4.
4. `stages` goes forward along the ancestry, and makes a `Stage` of each step. A Compose is
   transparent, so its two steps appear in its place:

       <input: (266, 400, 3)>
       <your code: (266, 400, 3)>
       <ToImage: (3, 266, 400)>
       <CenterCrop: (3, 64, 64)>

5. `labels` gives each stage the boxes, keypoints and label masks that the image had there. This
   item returns none.

If the dataset raises, `failures` makes the stages up to the error. Apart from all this, `editing`
and `attributes` find the pipeline that a dataset holds, so that an edit can take its place.
"""

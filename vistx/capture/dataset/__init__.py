"""The watcher: record what a dataset does to images while it makes one item.

Python's tracing tells `recorder` of each call. Take these lines:

    image = cv2.imread(path)        # `reading` notes the file, and a snapshot with no sources
    image = self.flip(image)        # `calls` notes the call, and a snapshot made by it
    image = image[:64, :64] / 255   # `statements` notes a snapshot made of those that were read

The result is a `History`: every image that appeared, and the images that it may have come from.
Nothing is worked out here, so that the dataset runs at nearly its own pace.
"""

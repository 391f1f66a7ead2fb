"""Take apart what a Dataset returns, and identify its images, boxes and label masks.

An *item* is what `dataset[index]` returns. Its *main image* is the one that vistx follows through
the transforms, usually the first. Its *targets* are all its other values, by name. Targets are
*typed* if they have one of torchvision's types (`BoundingBoxes`, `KeyPoints` or `Mask`), and
*plain* otherwise.

Taking an item apart:
    fields       every value of an item, each with its path
    sample       an item as one main image and its targets
    names        what a key such as "bboxes" says about its value
    roles        what the user says that a value is, as in `diagnose(..., roles={1: "boxes"})`

Giving types to plain targets:
    targets      the conversion itself, and finding a typed target or the objects' classes
    arrays       whether an array may be a label mask or keypoints
    box_tables   whether an array is a table of boxes, and what its columns are
    box_formats  converting between the formats of boxes, and guessing the format

Using typed targets:
    labels       boxes, masks and keypoints as NumPy arrays, for drawing and checking
    rows         keeping keypoints and their visibility in step with the boxes

`vistx.analysis.roles` builds on these to give a role to each value of an item.
"""

"""Open any folder, list, Dataset or DataLoader as a list of items. Start reading at `items`.

Entry points:
    items       `Items`, through which every kind of input enters vistx
    loading     `Item`, the recipe for loading one item; `Items` is a sequence of these
    inspection  what a dataset's attributes reveal before it is run
    streams     an IterableDataset with indices
    loaders     the batches that a DataLoader would ask its dataset for

Files:
    folders     listing, naming and sorting the files of a folder
    image_set   `load_images`, the Dataset of a folder of images
    annotated/  `load_annotated`, the Dataset of a folder with annotation files
    formats/    one reader for each annotation format
    bundled     the sample folders that come with vistx

What a dataset returns:
    outputs/    taking an item apart into its images, boxes, keypoints and label masks
    statistics  the usual means and standard deviations of `Normalize`

Going through a large dataset:
    scans       passes over its images, such as for their sizes, that can be paused and resumed
    sampling    a few evenly spaced items

The user's code:
    user_code    distinguishing it from the code of libraries
    reachable    searching the objects that it refers to, for state to seed or restore
    randomness/  seeding its random generators, and restoring them
"""

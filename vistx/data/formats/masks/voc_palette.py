"""The classes of Pascal VOC's label masks, and the colours in which they are painted."""

from vistx.records.schema import IGNORE

VOC_CLASSES = [
    "background",
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]

_BITS = 8  # of a class id, and of a colour's channel


def _voc_color(class_id: int) -> int:
    """Return the colour of a class id in VOC's palette, as 0xRRGGBB.

    The id's bits, the lowest first, go to red, green and blue in turn, and fill each channel from
    its highest bit down. So 1 is 0x800000, 2 is 0x008000, and 9 is 0xC00000.
    """
    channels = [0, 0, 0]
    for bit in range(_BITS):
        if class_id & (1 << bit):
            turn, channel = divmod(bit, 3)
            channels[channel] |= 1 << (_BITS - 1 - turn)
    return int.from_bytes(bytes(channels), "big")


VOC_IGNORE_COLOR = _voc_color(IGNORE)
"""The cream colour of the borders between objects."""

VOC_CLASS_BY_COLOR = {_voc_color(class_id): class_id for class_id in range(len(VOC_CLASSES))}
VOC_CLASS_BY_COLOR[VOC_IGNORE_COLOR] = IGNORE

"""The rules of bounding boxes, and the evidence that they share."""

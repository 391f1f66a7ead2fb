"""Read COCO JSON."""

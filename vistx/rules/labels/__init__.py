"""The rules of label masks, boxes, keypoints and annotation files."""

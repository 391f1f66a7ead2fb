"""Read YOLO label files and their data.yaml."""

"""Take apart what a Dataset returns, and tell its images, boxes and label masks from each other."""

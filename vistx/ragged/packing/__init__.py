"""Store images of different sizes in one tensor with no padding, and index into it."""

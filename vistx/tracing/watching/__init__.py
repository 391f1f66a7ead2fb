"""Run a dataset as it is, and see each step that its image goes through."""

"""Run a pipeline or watch a dataset, and record the calls that its images go through."""

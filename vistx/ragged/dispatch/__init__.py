"""Intercept each torch operation of a model, and choose how to run it on the batch."""

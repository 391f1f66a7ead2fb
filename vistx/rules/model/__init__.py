"""The rules that hold the results against a model."""

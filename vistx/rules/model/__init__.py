"""The rules that compare a pipeline's results with the user's model."""

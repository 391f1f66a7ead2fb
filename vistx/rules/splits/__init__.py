"""The rules that compare a training pipeline with a validation pipeline."""

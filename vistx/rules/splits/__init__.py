"""The rules that hold training against validation."""

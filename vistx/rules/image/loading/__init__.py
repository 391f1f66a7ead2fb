"""The rules that hold what a loader gave against what the file has."""

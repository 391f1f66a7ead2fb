"""The rules that compare what a loader returned with what the file holds."""

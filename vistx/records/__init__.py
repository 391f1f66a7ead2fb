"""What was seen of an item, as plain data."""

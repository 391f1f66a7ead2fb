"""The rules of what becomes of items when a DataLoader batches them."""

"""The rules about what happens to items when a DataLoader batches them."""

"""Build an item's graph from what the watcher has recorded."""

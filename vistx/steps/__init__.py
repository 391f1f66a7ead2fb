"""One description of each transform, and one adapter for each library."""

"""Try the edits that vistx offers, and keep those that work."""

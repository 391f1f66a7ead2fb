"""An item of several images: its lineages, their rows and galleries, and its roles."""

"""An input and its target image: which images of an item are such a pair, and how well they fit."""

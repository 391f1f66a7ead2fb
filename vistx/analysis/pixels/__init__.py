"""Find where a step has put its pixels, and what it has done to their values.

`known` replays a library's step, `probing` replays any other, and `matching` reads the values where
nothing can be replayed. Each gives a source map, from which the padding and the zoom follow.
"""

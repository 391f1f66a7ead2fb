"""Descriptions of the transforms that vistx knows, and the libraries that they come from.

A *step* is one transform in a pipeline.

- `entry` defines `Entry`, the one description of a transform. Start there to add a transform.
- `entries/` has the entries themselves, and `catalog` is the table of all entries.
- `effects/` says what a step does to sizes, axes and the padding mask (True at real pixels).
- `params` has the kinds of constructor argument, each with its check and its editor widget.
- `adapters/` has what is particular to each library, such as how to unpack its Compose.
"""

"""This package describes the transforms that vistx knows, and the libraries that they come from.

A *step* is one transform in a pipeline.

- `entry` defines `Entry`, the one description of a transform. Start there to add a transform.
- `entries/` has the entries themselves, and `catalog` finds them by name or by class.
- `effects/` says what a step does to sizes, axes and the padding mask.
- `params` has the kinds of constructor argument, each with its check and its control.
- `adapters/` has what is particular to each library, such as how its containers come apart.
"""

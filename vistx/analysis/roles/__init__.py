"""Decide the role of each output of an item: an image, a label mask, boxes, a class, or other.

A dataset returns plain tensors and arrays, so the role is read from each value's key, type, file
and numbers, unless the user has declared it. The roles then give the targets their types:

    outputs = outputs_of(item, items.roles, as_read)
    targets = targets_of(outputs, image.path)
    schema = with_roles(schema, outputs, image.path)
    sample = with_typed_targets(replace(sample, targets=targets, schema=schema))

Give the same schema to each earlier stage of that image, so that those stages honour the roles too.

A "picture" is any value with the shape of an image, whatever its role. `pictures` judges those,
`tables` judges all other values, and `owners` says which image each label belongs to.
"""

from vistx.analysis.roles.outputs import outputs_of, targets_of, with_roles
from vistx.data.outputs.roles import NO_ROLES, Roles

__all__ = ["NO_ROLES", "Roles", "outputs_of", "targets_of", "with_roles"]

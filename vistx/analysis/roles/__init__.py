"""Say what each output of an item is.

    outputs = outputs_of(item, items.roles, as_read)
    targets = targets_of(outputs, image.path)
    schema = with_roles(schema, outputs, image.path)
    sample = recognized(replace(sample, targets=targets, schema=schema))

Give the same schema to each earlier stage of that image, so that it honours the roles too.
"""

from vistx.analysis.roles.outputs import outputs_of, targets_of, with_roles
from vistx.data.outputs.roles import NO_ROLES, Roles

__all__ = ["NO_ROLES", "Roles", "outputs_of", "targets_of", "with_roles"]

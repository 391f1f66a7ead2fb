"""List the outputs of an item with their roles, and the targets of each of its images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from torchvision.tv_tensors import BoundingBoxes

from vistx.analysis.roles.item_picture import AsRead, ItemPicture
from vistx.analysis.roles.owners import find_owners
from vistx.analysis.roles.pictures import measurement_verdict, picture_verdict, revise_verdict
from vistx.analysis.roles.tables import boxes_verdict, table_verdict
from vistx.analysis.roles.verdict import CLASS, IMAGE, OTHER, RoleVerdict, guessed_other
from vistx.data.outputs import names
from vistx.data.outputs.arrays import as_numbers, as_table
from vistx.data.outputs.box_tables import is_table
from vistx.data.outputs.fields import (
    Field,
    are_coco_annotations,
    fields_of,
    holds_image,
    is_picture,
    main_keys,
)
from vistx.data.outputs.roles import NO_ROLES, Roles
from vistx.data.outputs.sample import default_name
from vistx.records.item import Certainty, Output, Role
from vistx.records.layout import is_image, shape_of
from vistx.records.sample import are_pathways
from vistx.records.schema import Schema, TargetRole

# Under a key such as "boxes", an array with at most this many columns is a table, and not a
# picture.
_MAX_TABLE_COLUMNS = 7


def outputs_of(
    item: object, declared: Roles = NO_ROLES, as_read: AsRead | None = None
) -> list[Output]:
    """Return each value of an item with its role, the main image first.

    Args:
        item: What a dataset returned.
        declared: The user's roles. `Items` checks that their keys exist; here one may be missing.
        as_read: Returns a picture of the item as it was read, with its files, or None. A label
            mask is recognised by that, even if a step has spoilt it since.
    """
    fields = fields_of(item)
    main = _main_field(item, fields, declared)
    if main is None:
        return [_output(field, OTHER, field.key, image_path=None) for field in fields]
    others = [field for field in fields if field is not main]
    fields = [main, *others]
    verdicts = _verdicts(fields, declared, as_read)
    owners = find_owners(fields, verdicts, as_read)
    target_names = _target_names(fields, verdicts, owners)

    outputs = []
    for field in fields:
        path = field.path
        outputs.append(_output(field, verdicts[path], target_names[path], owners.get(path)))
    return outputs


def targets_of(outputs: Sequence[Output], image_path: str) -> dict[str, object]:
    """Return the targets of one image by name, as the item holds them.

    Targets that share a name are returned as a list. The main image's targets include the item's
    other images. Pass the result to `recognized`, in a sample whose schema is from `with_roles`.
    """
    values = defaultdict(list)
    for output in _outputs_of_image(outputs, image_path):
        values[output.name].append(output.value)
    return {name: alike if len(alike) > 1 else alike[0] for name, alike in values.items()}


def with_roles(schema: Schema, outputs: Sequence[Output], image_path: str) -> Schema:
    """Return the schema with the roles of one image's targets, which `recognized` honours."""
    roles = {}
    for output in _outputs_of_image(outputs, image_path):
        is_declared = output.certainty is Certainty.DECLARED
        # An earlier stage may have boxes under the name that a number has in the end.
        if is_declared or output.role is Role.BOXES or is_image(output.value):
            is_sure = is_declared or output.role is Role.BOXES
            guess = output.description if output.certainty is Certainty.GUESSED else ""
            roles[output.name] = TargetRole(
                output.role, output.box_format, is_sure, layout=output.layout, guess=guess
            )
    if not roles and not schema.roles:
        return schema
    return schema._replace(roles=roles)


def _outputs_of_image(outputs: Sequence[Output], image_path: str) -> list[Output]:
    """Return the outputs that belong to an image. Those with no owner belong to the main image."""
    owners: list[str | None] = [image_path]
    if outputs and outputs[0].path == image_path:
        owners.append(None)
    others = [output for output in outputs if output.path != image_path]
    return [output for output in others if output.image_path in owners]


def _output(field: Field, verdict: RoleVerdict, name: str, image_path: str | None) -> Output:
    return Output(
        field.path,
        field.value,
        verdict.role,
        name=name,
        image_path=image_path,
        holds_measurements=verdict.holds_measurements,
        description=verdict.description,
        certainty=verdict.certainty,
        box_format=verdict.box_format,
        layout=verdict.layout,
        pairing=verdict.pairing,
    )


def _main_field(item: object, fields: Sequence[Field], declared: Roles) -> Field | None:
    """Return the main image: the usual one, unless the user has declared it something else."""
    keys = main_keys(item)
    usual = []
    for field in fields:
        if field.keys == keys and (is_image(field.value) or are_pathways(field.value)):
            usual.append(field)
    if not declared:
        return usual[0] if usual else None

    pictures = [field for field in fields if holds_image(field.value)]
    for field in usual + pictures:
        role = declared.declared_for(field)
        if role is None or role.role is Role.IMAGE:
            return field
    return None


def _verdicts(
    fields: Sequence[Field], declared: Roles, as_read: AsRead | None
) -> dict[str, RoleVerdict]:
    """Return the role of each field by its path. The first field is the main image."""
    first, *others = fields
    main_image = first.value[-1] if are_pathways(first.value) else first.value
    main = ItemPicture(first.key, main_image, as_read)
    verdicts = {first.path: IMAGE}
    role = declared.declared_for(first)
    if role:
        verdicts[first.path] = _declared_verdict(first, role, main, as_read)
    elif names.MEASUREMENTS.search(first.key):
        verdicts[first.path] = measurement_verdict(main)

    # Earlier pictures help to judge later ones. Photos are left out, since they tell nothing.
    pictures: list[tuple[ItemPicture, RoleVerdict]] = []
    has_class = False
    for field in others:
        role = declared.declared_for(field) if declared else None
        layout = declared.layout_of(field)
        if layout and _is_plain_table(field.value):
            box_format = role.box_format if role else ""
            verdict = boxes_verdict(field.value, main.sample.size, box_format, layout)
        elif role:
            verdict = _declared_verdict(field, role, main, as_read)
        elif type(field.value) is int and not field.key:
            verdict = OTHER if has_class else CLASS  # a second number is an index
            has_class = True
        elif are_pathways(field.value):
            verdict = IMAGE
        elif is_picture(field.value) and not _is_named_table(field):
            picture = ItemPicture(field.key, field.value, as_read)
            verdict = revise_verdict(picture, picture_verdict(picture, main), pictures)
            if verdict != IMAGE:
                pictures.append((picture, verdict))
        else:
            verdict = table_verdict(field.key, field.value, main.sample.size)
        if verdict == CLASS and not field.key and any(map(_has_class_column, verdicts.values())):
            verdict = OTHER  # the objects have their classes, so this is an id or a size
        verdicts[field.path] = verdict
    return verdicts


def _has_class_column(verdict: RoleVerdict) -> bool:
    return verdict.layout is not None and "class" in verdict.layout.columns


def _is_plain_table(value: object) -> bool:
    numbers = None if isinstance(value, BoundingBoxes) else as_numbers(value)
    return numbers is not None and is_table(as_table(numbers))


def _is_named_table(field: Field) -> bool:
    """Return whether a picture's key and width show that it is a table of boxes or points."""
    is_named = names.is_boxes_key(field.key) or names.is_keypoints_key(field.key)
    return is_named and shape_of(field.value)[-1] <= _MAX_TABLE_COLUMNS


def _declared_verdict(
    field: Field, role: TargetRole, main: ItemPicture, as_read: AsRead | None
) -> RoleVerdict:
    """Return the verdict for a value whose role the user has declared."""
    value = field.value
    if role.role is Role.BOXES:
        if isinstance(value, BoundingBoxes) or are_coco_annotations(value):
            return table_verdict(field.key, value, main.sample.size)
        return boxes_verdict(value, main.sample.size, role.box_format)
    if role.role in (Role.IMAGE, Role.LABEL_MASK) and not (is_image(value) or are_pathways(value)):
        return guessed_other(f"declared as {role.role}, but no picture")
    if role.role is Role.IMAGE and is_image(value):
        picture = ItemPicture(field.key, value, as_read)
        is_evident = names.MEASUREMENTS.search(field.key) or picture.sample.channels == 2
        # "target" and "view" say how an image relates to the main one, and not what it holds.
        is_likely = role.pairing and picture_verdict(picture, main).holds_measurements
        if role.holds_measurements or is_evident or is_likely:
            verdict = measurement_verdict(picture)
            return verdict._replace(certainty=Certainty.DECLARED, pairing=role.pairing)
    return RoleVerdict(role.role, Certainty.DECLARED, pairing=role.pairing)


def _target_names(
    fields: Sequence[Field], verdicts: Mapping[str, RoleVerdict], owners: Mapping[str, str]
) -> dict[str, str]:
    """Return a name for each output, by its path, that no other target of the same image has.

    Only the members of one list that have the same role share a name, such as one mask per object.
    """
    main, *others = fields
    target_names = {main.path: main.key}
    # For each image and name, the field or the list that has taken the name.
    holders: dict[tuple[str, str], object] = {}
    for position, field in enumerate(others, 1):
        name = field.key or default_name(field.value)
        owner = owners.get(field.path, main.path)
        holder: object = field.path
        is_in_list = len(field.keys) > 1 and isinstance(field.keys[-1], int)
        if is_in_list:
            holder = (field.keys[:-1], verdicts[field.path])
        if holders.setdefault((owner, name), holder) != holder:
            name = f"{name} {position}"
        target_names[field.path] = name
    return target_names

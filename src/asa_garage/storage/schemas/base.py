"""The base classes and field types of all schemas.

A schema describes content as it is after a JSON round trip: lists instead of tuples, and Python
scalars instead of NumPy's. To add an optional key, add a field with a default. Reading fills the
default in, so readers index the key directly. `SparseRecord` is the exception.
"""

from typing import Annotated, Any, TypeAlias, Union

import numpy as np
from pydantic import BaseModel, ConfigDict, Discriminator, Tag

#: Checked with `isinstance` alone, and never copied. The reader checks its shape.
Array: TypeAlias = np.ndarray
#: Arrays and JSON values whose layout is not part of the format.
FreeForm: TypeAlias = dict[str, Any]

_FREE_FORM_TAG = "free_form"


class Record(BaseModel):
    """A mapping with exactly the declared keys."""

    model_config = ConfigDict(
        strict=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True
    )


class OpenRecord(Record):
    """A mapping with the declared keys, to which a user's code may add others."""

    model_config = ConfigDict(extra="allow")


class SparseRecord(Record):
    """A mapping that users see as stored, so reading leaves its absent optional keys absent."""


def make_tagged_union(key: str, schemas: dict[str, type[Record]]) -> Any:
    """Return a field type that validates a mapping against the schema that its tag selects.

    Args:
        key: The key that holds the tag.
        schemas: The schema for each tag. A value with any other tag, or with none, is a user's own
            and is not validated.
    """

    def get_tag(value: Any) -> str:
        tag = value.get(key) if isinstance(value, dict) else None
        return tag if isinstance(tag, str) and tag in schemas else _FREE_FORM_TAG

    choices = [Annotated[schema, Tag(tag)] for tag, schema in schemas.items()]
    return Annotated[Union[*choices, Annotated[Any, Tag(_FREE_FORM_TAG)]], Discriminator(get_tag)]


def fill_defaults(content: Any, validated: Any) -> None:
    """Add each absent optional key to `content`, in place and at any depth.

    Unlike `model_dump`, this keeps the order of keys and the types of numbers, so a resumed run
    writes the same bytes as an uninterrupted one.

    Args:
        content: Plain data.
        validated: The result of validating `content`.
    """
    if content is validated:
        return
    if isinstance(validated, BaseModel):
        for name in type(validated).model_fields:
            if name in content:
                fill_defaults(content[name], getattr(validated, name))
            elif not isinstance(validated, SparseRecord):
                content[name] = validated.model_dump(include={name})[name]
    elif isinstance(validated, dict):
        for key, value in validated.items():
            fill_defaults(content[key], value)
    elif isinstance(validated, list):
        for item, value in zip(content, validated, strict=True):
            fill_defaults(item, value)

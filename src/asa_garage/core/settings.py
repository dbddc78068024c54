"""The base class of every settings group."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """An immutable, validated settings group. Field docstrings go into the settings reference."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

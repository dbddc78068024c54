"""The settings reference, generated from the settings classes."""

import textwrap

import tomli_w
from pydantic import BaseModel

from asa_garage.runs.config import Config


def format_settings_reference(model: type[BaseModel] = Config, prefix: str = "") -> str:
    """Return TOML with each setting's default under its description.

    Tasks, presets and methods override some of these defaults.

    Args:
        model: The settings class.
        prefix: The dotted path of `model`, ending in a dot, for its table headers.
    """
    lines, tables = [], []
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            body = format_settings_reference(type(field.default), f"{prefix}{name}.")
            tables.append(f"\n[{prefix}{name}]\n{body}")
            continue
        lines += textwrap.wrap(
            field.description or "", 100, initial_indent="# ", subsequent_indent="# "
        )
        if field.is_required() or field.default is None:
            lines.append(f"# {name} =")
        elif isinstance(field.default, tuple):
            lines.append(f"{name} = {list(field.default)}")
        else:
            lines.append(tomli_w.dumps({name: field.default}).strip())
    return "\n".join(lines) + "\n" + "".join(tables)

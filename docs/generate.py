"""Generate docs/reference.md from the CLI commands and the settings classes."""

from pathlib import Path

import tomli_w
import typer
from typer.testing import CliRunner

from asa_garage.cli.main import app
from asa_garage.runs.config import PRESETS
from asa_garage.runs.method_defaults import METHODS
from asa_garage.runs.reference import format_settings_reference
from asa_garage.tasks.catalogue import BUILT_IN_TASKS

PAGE_PATH = Path(__file__).parent / "reference.md"


def get_help_text(command):
    """Return the output of `asa COMMAND --help`."""
    return CliRunner().invoke(app, [command, "--help"], prog_name="asa", terminal_width=100).output


def render_page():
    """Return the Markdown text of the page."""
    commands = "".join(
        f"### asa {name}\n\n```text\n{get_help_text(name)}```\n\n"
        for name in typer.main.get_command(app).commands
    )
    return f"""# Commands and settings

`python docs/generate.py` writes this page from the code.

Built-in tasks: {", ".join(f"`{name}`" for name in BUILT_IN_TASKS)}.

Methods: {", ".join(f"`{name}`" for name in METHODS)}.

## Commands

{commands}## Settings

Later layers override earlier ones: the defaults below, the task's own, the preset, the method,
`--config FILE`, `--set KEY=VALUE`, and the other options. A run's `config.toml` holds the result. A
config file is case-insensitive UTF-8 TOML of at most 100,000 characters.

```toml
{format_settings_reference()}```

The `thesis` preset changes these, and each thesis task adds its own limits and trigger time:

```toml
{tomli_w.dumps(PRESETS["thesis"])}```
"""


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())

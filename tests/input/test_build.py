"""`setup.py` downloads garage from the indexes that pip and uv are configured with."""

import os
import runpy
from pathlib import Path

import pytest

SETUP = runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))
INDEX = "http://127.0.0.1:1/simple"


@pytest.mark.parametrize(
    ("variable", "file"),
    [
        ("PIP_INDEX_URL", None),
        ("UV_INDEX_URL", None),
        ("UV_DEFAULT_INDEX", None),
        ("PIP_CONFIG_FILE", f"[global]\nindex-url = {INDEX}"),
        ("UV_CONFIG_FILE", f'[[index]]\nurl = "{INDEX}"\ndefault = true'),
    ],
)
def test_the_users_index_replaces_pypi(monkeypatch, tmp_path, variable, file):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    (tmp_path / "settings").write_text(file or "")
    monkeypatch.setenv(variable, str(tmp_path / "settings") if file else INDEX)
    sources = SETUP["list_release_sources"](SETUP["read_pip_settings"]())
    assert sources[0] == {"index_urls": [INDEX]}
    assert {"index_urls": [SETUP["PYPI"]]} not in sources

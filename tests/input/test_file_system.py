"""A read-only install, no home directory, and paths with spaces or non-ASCII characters."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import asa_garage

STORED_RUN = Path(__file__).parents[1] / "fixtures" / "format-1" / "run"


def test_kernels_compile_with_no_writable_cache_directory(tmp_path):
    install = tmp_path / "inštalácia s medzerou"
    package = shutil.copytree(
        Path(asa_garage.__file__).parent,
        install / "asa_garage",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # Root ignores permissions, so block each cache directory with a file of the same name.
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    script = (
        "from asa_garage.numerics import streams; "
        "print(streams.sample_uniform(1, 2), streams.__file__)"
    )
    variables = {"PYTHONPATH": str(install), "HOME": os.devnull, "TMPDIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    value, source = result.stdout.decode().split(" ", 1)
    assert 0 <= float(value) < 1 and source.startswith(str(install))
    assert list(tmp_path.iterdir()) == [install]


def test_workers_start_with_no_home_directory():
    script = (
        "from asa_garage.sampler import cluster; cluster.connect(cpus=1); import ray; "
        "print(ray.get(ray.remote(lambda: 6 * 7).remote())); cluster.disconnect()"
    )
    variables = {"PATH": os.environ["PATH"], "HOME": f"{os.devnull}/home"}
    result = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True)
    assert result.stdout.split()[-1:] == [b"42"], result.stderr


def test_a_log_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    run = asa_garage.load_run(shutil.copytree(STORED_RUN, tmp_path / "run"))
    expected, lines = (
        run.directory.read_progress_prefix(50),
        run.directory.progress_path.read_text().splitlines(),
    )
    text = "\ufeff" + "\r\n".join([lines[0], "", *lines[1:], ",,,", ""])
    run.directory.progress_path.write_bytes(text.encode())
    assert run.directory.read_progress_prefix(50) == expected
    assert run.progress["Iteration"].tolist() == list(range(100))

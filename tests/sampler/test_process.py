"""Workers leave the process that started them as it was, wherever it runs."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from asa_garage import load_run


def test_sigterm_stops_workers_at_a_snapshot_under_uv_run_and_a_long_tmpdir(tmp_path):
    temporary_directory, out = tmp_path / ("long" * 30), tmp_path / "run"
    temporary_directory.mkdir()
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    launch = [uv, "run", "--offline", "--no-project", "--python", sys.executable] if uv else []
    script = "from asa_garage.cli.main import main; main()"
    arguments = (
        "train toys:dial --method base --workers 2 --iterations 9999 --set snapshots.every=0"
    )
    command = [*launch, sys.executable, "-c", script, *arguments.split(), "--out", out]
    environment = os.environ | {"TMPDIR": str(temporary_directory), "RAY_ADDRESS": "local"}
    log, deadline = out / "progress.csv", time.monotonic() + 120
    with subprocess.Popen(
        command,
        cwd=Path(__file__).parents[1],
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while process.poll() is None and time.monotonic() < deadline:
            if log.exists() and log.read_text().count("\n") > 2:
                break
            time.sleep(0.05)
        descendants = psutil.Process(process.pid).children(recursive=True)
        # uv would pass a second signal on, which means "at once". The rest of the group gets one.
        for descendant in descendants if uv else [process, *descendants]:
            if os.getpgid(descendant.pid) == process.pid:
                descendant.send_signal(signal.SIGTERM)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal.SIGTERM, errors
    assert "asa resume" in errors and "Traceback" not in errors
    alive = psutil.wait_procs(descendants, timeout=1)[1]
    assert [descendant for descendant in alive if descendant.status() != psutil.STATUS_ZOMBIE] == []
    run = load_run(out)
    assert run.snapshots == [len(run.progress["Iteration"])]

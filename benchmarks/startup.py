"""CPU time of a command that trains one iteration, beside a bare `import tensorflow`.

python benchmarks/startup.py
"""

import subprocess
import sys
import tempfile

REPEAT_COUNT = 5
# Both scripts exit immediately, so that shutdown time is excluded.
EXIT_SCRIPT = "import os, time; print(time.process_time(), flush=True); os._exit(0)"
IMPORT_SCRIPT = f"import tensorflow; {EXIT_SCRIPT}"
TRAIN_SCRIPT = f"""
from asa_garage.cli.main import main
from asa_garage.runs.directory import RunDirectory
RunDirectory.write_snapshot = lambda *_: exec({EXIT_SCRIPT!r})
main()
"""


def measure_script_seconds(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return float(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1])


def measure_first_iteration(task):
    """Return the CPU seconds until the first snapshot, which follows the first iteration."""
    with tempfile.TemporaryDirectory() as output_directory:
        return measure_script_seconds(
            TRAIN_SCRIPT, "train", task, "--iterations=1", f"--out={output_directory}"
        )


def main():
    for task in ("maze-bot", "CartPole-v1"):
        times = [
            (measure_script_seconds(IMPORT_SCRIPT), measure_first_iteration(task))
            for _ in range(REPEAT_COUNT)
        ]
        baseline, total = map(min, zip(*times, strict=True))
        ratio = total / baseline
        print(f"{task}: {total:.2f} s, against {baseline:.2f} s for the import ({ratio:.2f}x)")


if __name__ == "__main__":
    main()

"""Bundle garage 2021.3.0, whose release no installer accepts, with a few fixes."""

import ast
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from setuptools import find_packages, setup

RELEASE = "garage==2021.3.0"
SHA256 = "4db5dd5b753e4681d89adee36f3e84d9ef952b9b3a370ed0bbe7497b290acfc6"
PYPI = "https://pypi.org/simple/"
BUNDLE = Path(__file__).parent / "src" / "garage"

SEEDED_INITIALIZER = '''

def glorot_uniform(shape, dtype=None, **_):
    """Draw initial weights when a network is built, so that set_seed decides them."""
    field = np.prod(shape[:-2])
    limit = np.sqrt(6 / (field * (shape[-2] + shape[-1])))
    return np.random.uniform(-limit, limit, shape).astype(np.float32)
'''

LAZY_RAY_SAMPLER = """

def __getattr__(name):
    if name == 'RaySampler':
        from garage.sampler.ray_sampler import RaySampler
        return RaySampler
    raise AttributeError(name)
"""

# Each fix is (files, pattern, replacement). docs/garage.md gives the reasons.
FIXES = [
    (
        "__init__.py",
        r"# yapf: disable\n",
        "import os\n\nimport asa_garage  # Sets TensorFlow's options before it loads.\n\n"
        "os.environ['TF_USE_LEGACY_KERAS'] = '1'\n",
    ),
    ("experiment/experiment.py", r"np\.bool8", "np.bool_"),
    ("tf/optimizers/conjugate_gradient_optimizer.py", r"np\.cast\['float32'\]", "np.float32"),
    ("tf/algos/reps.py", r"np\.float\(", "float("),
    (
        "tf/models/mod*.py",
        r"(\w+)\.load\((\w+)\)",
        r"\1.initializer.run({\1.initializer.inputs[1]: \2})",
    ),
    ("experiment/deterministic.py", r"set_seed\(0\)", "return 0"),
    ("experiment/deterministic.py", r"(?s)warnings\.warn\(.*?\)\n +", ""),
    ("experiment/deterministic.py", r"\Z", SEEDED_INITIALIZER),
    (
        "tf/**/*.py",
        r"tf\.initializers\.glorot_uniform\(\s*seed=deterministic\.get_tf_seed_stream\(\)\)",
        "deterministic.glorot_uniform",
    ),
    ("experiment/snapshotter.py", r"files\.sort\(\)", "files.sort(key=lambda f: (len(f), f))"),
    ("sampler/__init__.py", r"from garage\.sampler\.ray_sampler import RaySampler\n", ""),
    ("sampler/__init__.py", r"\Z", LAZY_RAY_SAMPLER),
    ("np/algos/cma_es.py", r"(?s)import cma\n(.*?)( +)(self\._es = cma)", r"\1\2import cma\n\2\3"),
    (
        "experiment/experiment.py",
        r"except subprocess\.CalledProcessError:",
        "except (subprocess.CalledProcessError, FileNotFoundError):",
    ),
    (
        "experiment/experiment.py",
        r"subprocess\.check_output\(\('git', 'rev-parse', 'HEAD'\),\s+cwd=git_root_path\)",
        "subprocess.run(('git', 'rev-parse', 'HEAD'), cwd=git_root_path, "
        "capture_output=True).stdout",
    ),
    ("experiment/experiment.py", r"archive_launch_repo=True,", "archive_launch_repo=False,"),
    (
        "experiment/experiment.py",
        r"( +)(tabular_log_file = os\.path\.join\(log_dir, )'progress\.csv'\)\n",
        r"\1\2'progress.csv')\n"
        r"\1while os.path.exists(tabular_log_file):\n"
        r"\1    tabular_log_file = tabular_log_file[:-4] + '-resumed.csv'\n",
    ),
    (
        "experiment/experiment.py",
        r"( +)(result = self\.function\(ctxt, \*\*kwargs\))\n +(logger\.remove_all\(\))\n +",
        r"\1try:\n\1    \2\n\1finally:\n\1    \3\n\1    ",
    ),
]


def read_pip_settings():
    """Return pip's settings. Environment variables override its configuration files."""
    command = [sys.executable, "-m", "pip", "config", "list"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    matches = re.findall(r"(?m)^(global|install|:env:)\.([\w-]+)=(.*)$", listing)
    matches.sort(key=lambda setting: ["global", "install", ":env:"].index(setting[0]))
    return {name: ast.literal_eval(value) for _, name, value in matches}


def read_uv_indexes():
    """Return uv's [default, extra] index URLs, from its environment variables and files."""
    environ = os.environ
    defaults = [environ.get("UV_DEFAULT_INDEX"), environ.get("UV_INDEX_URL")]
    extras = f"{environ.get('UV_INDEX', '')} {environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    user = Path(environ.get("XDG_CONFIG_HOME") or environ.get("HOME", "") + "/.config")
    for path in (environ.get("UV_CONFIG_FILE", user / "uv/uv.toml"), "/etc/uv/uv.toml"):
        settings = tomllib.loads(Path(path).read_text("utf-8")) if os.access(path, os.R_OK) else {}
        defaults += [settings.get("index-url"), settings.get("pip", {}).get("index-url")]
        for index in settings.get("index", []):
            (defaults if index.get("default") else extras).append(index["url"])
    return [[re.sub(r"^[\w.-]+=", "", url) for url in urls if url] for urls in (defaults, extras)]


def list_release_sources(pip):
    """Return `PackageFinder` arguments for each pip and uv source. PyPI is the fallback."""
    uv_defaults, uv_extras = read_uv_indexes()
    defaults = [*pip.get("index-url", "").split(), *uv_defaults] or [PYPI]
    indexes = dict.fromkeys([*defaults, *pip.get("extra-index-url", "").split(), *uv_extras])
    offline = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return [
        *({"index_urls": [url]} for url in indexes if not offline),
        *({"find_links": [link]} for link in pip.get("find-links", "").split()),
    ]


def fetch_release(directory):
    from unearth import PackageFinder

    pip, failures = read_pip_settings(), []
    if "cert" in pip:
        os.environ["SSL_CERT_FILE"] = pip["cert"]
    for source in list_release_sources(pip):
        trusted = pip.get("trusted-host", "").split()
        finder = PackageFinder(**source, trusted_hosts=trusted, no_binary=["garage"])
        try:
            match = finder.find_best_match(RELEASE).best
        except Exception as error:  # As with pip, an unreachable source is skipped.
            failures.append(f" One could not be read: {error}.")
            continue
        if match:
            # unearth checks the hash before it unpacks anything.
            return finder.download_and_unpack(match.link, directory, hashes={"sha256": [SHA256]})
    raise SystemExit(
        f"None of your package indexes has {RELEASE}.{''.join(failures[:1])} Set PIP_INDEX_URL "
        "to one that has."
    )


def apply_fixes(package):
    for files, pattern, replacement in FIXES:
        edits = 0
        for path in package.glob(files):
            text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"))
            path.write_text(text, encoding="utf-8")
            edits += count
        if not edits:
            raise SystemExit(f"A fix to garage did not apply: {pattern} in {files}")


def bundle_garage():
    digest_path = BUNDLE / "FIXES.sha256"
    expected_digest = hashlib.sha256(repr(FIXES).encode()).hexdigest()
    if digest_path.exists() and digest_path.read_text() == expected_digest:
        return
    with tempfile.TemporaryDirectory() as directory:
        release = fetch_release(Path(directory))
        apply_fixes(release / "src" / "garage")
        shutil.rmtree(BUNDLE, ignore_errors=True)
        shutil.copytree(
            release / "src" / "garage", BUNDLE, ignore=shutil.ignore_patterns("examples")
        )
        shutil.copy(release / "LICENSE", BUNDLE)
    digest_path.write_text(expected_digest)


if __name__ == "__main__":
    bundle_garage()
    setup(
        package_dir={"": "src"},
        packages=find_packages("src"),
        package_data={
            "garage": ["LICENSE", "FIXES.sha256"],
            "asa_garage": ["py.typed", "tasks/maps/*", "report/templates/*"],
        },
    )

"""A corrupt or malicious skill file raises a one-line error."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asa_garage import AsaError, load_task
from asa_garage.skills.files import read_skill
from asa_garage.storage import archive

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


def edit_archive(edit):
    with zipfile.ZipFile(FIXTURES / "turn.skill") as source:
        members = {name: source.read(name) for name in source.namelist()}
    edit(members)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as target:
        for name, data in members.items():
            target.writestr(name, data)
    return buffer.getvalue()


def to_npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def set_newer_version(members):
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | {"version": 99})


@pytest.mark.parametrize(
    ("make_bytes", "message"),
    [
        (lambda: (FIXTURES / "turn.skill").read_bytes()[:-40], "corrupt"),
        (lambda: pickle.dumps({"skill": 1}), "not an asa-garage skill"),
        (lambda: edit_archive(set_newer_version), "format version 99"),
        (
            lambda: edit_archive(
                lambda members: members.update({"0.npy": to_npy_bytes(np.array([print]))})
            ),
            "corrupt",
        ),
        (
            lambda: edit_archive(
                lambda members: members.update({"0.npy": to_npy_bytes(np.ones(9, "f"))})
            ),
            "corrupt",
        ),
        (lambda: edit_archive(lambda members: members.update(padding=bytes(2 << 20))), "the limit"),
    ],
    ids=["truncated", "foreign", "newer", "pickled array", "wrong weights", "too large"],
)
def test_an_invalid_file_is_rejected(tmp_path, monkeypatch, make_bytes, message):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1 << 20)
    (tmp_path / "bad.skill").write_bytes(make_bytes())
    with pytest.raises(AsaError, match=message):
        read_skill(tmp_path / "bad.skill")


JSON_VALUES = st.recursive(
    st.none() | st.integers(-2, 10**20) | st.floats() | st.text("ab", max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["$array", "centres"]), inner)
    ),
    max_leaves=3,
)


@given(st.data(), JSON_VALUES)
def test_any_edit_to_a_skill_file_loads_or_is_rejected(tmp_path_factory, data, value):
    def edit(members):
        manifest = json.loads(members["manifest.json"])
        part = manifest["content"][data.draw(st.sampled_from(["skill", "spaces", "origin"]))]
        part[data.draw(st.sampled_from(sorted(part)))] = value
        members["manifest.json"] = json.dumps(manifest)

    path = tmp_path_factory.getbasetemp() / "edited.skill"
    path.write_bytes(edit_archive(edit))
    try:
        skill, _ = read_skill(path, load_task("maze-bot").env())
    except AsaError as error:
        assert "\n" not in str(error)
    else:
        assert 1 <= skill.termination.max_steps <= 10**7

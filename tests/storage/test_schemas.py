"""Validation of stored records, on writing and on reading."""

import json
from pathlib import Path

import numpy as np
import pytest
from storage.records import make_snapshot
from toys import to_comparable

from asa_garage import AsaError
from asa_garage.storage.archive import to_stored_types, write_archive
from asa_garage.storage.files import read_snapshot, read_summary, write_snapshot, write_summary
from asa_garage.storage.schemas.base import Array, Record, SparseRecord, fill_defaults
from asa_garage.storage.schemas.files import Snapshot

PROBATION_RUN = Path(__file__).parents[1] / "fixtures" / "format-2" / "runs" / "probation"


@pytest.fixture
def snapshot():
    return read_snapshot(PROBATION_RUN / "snapshots" / "000014.snapshot")


def rename_key(record, key):
    record["renamed"] = record.pop(key)


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        (lambda state: rename_key(state, "normalizer"), "normalizer"),
        (lambda state: rename_key(state["learner"]["critic"], "return_std"), "return_std"),
        (lambda state: rename_key(state["probation"]["control_learner_state"], "seed"), "seed"),
        (lambda state: rename_key(state["acquisition"]["events"][1], "name"), "name"),
        (lambda state: state["acquisition"].update(undeclared=1), "undeclared"),
        (lambda state: state["acquisition"].update(wasted_steps="0"), "wasted_steps"),
        (lambda state: state["normalizer"].update(shift=[0.0]), "shift"),
    ],
)
def test_a_mismatch_is_rejected_on_writing_and_on_reading(snapshot, tmp_path, edit, key):
    path = tmp_path / "edited.snapshot"
    edit(snapshot["method"])
    with pytest.raises(AsaError, match=rf"does not match format 3 \(method\..*\.{key}: "):
        write_snapshot(path, snapshot)
    assert not list(tmp_path.iterdir())
    write_archive(path, "snapshot", snapshot)
    with pytest.raises(AsaError, match=rf"is corrupt.*\.{key}: "):
        read_snapshot(path)


def test_reading_and_writing_again_gives_the_same_bytes(snapshot, tmp_path):
    write_snapshot(tmp_path / "first", snapshot)
    write_snapshot(tmp_path / "second", read_snapshot(tmp_path / "first"))
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_validation_does_not_copy_arrays(snapshot):
    validated = Snapshot.model_validate(to_stored_types(snapshot))
    assert validated.method.learner.policy[0] is snapshot["method"]["learner"]["policy"][0]


def test_a_users_own_states_are_stored_unchanged(snapshot, tmp_path):
    state = {"table": np.eye(2), "schema": {"any": ["value", None]}}
    snapshot["method"] |= {"learner": state, "subclass_state": state}
    snapshot["task"]["carried"] = state
    for content in (snapshot, make_snapshot(method=state)):
        write_snapshot(tmp_path / "custom", content)
        assert to_comparable(read_snapshot(tmp_path / "custom")) == to_comparable(content)


def test_numpy_scalars_tuples_and_float_lengths_are_accepted(tmp_path):
    content = make_snapshot(iteration=np.int64(3), milestones=(1, 2), step_budget=1e6)
    write_snapshot(tmp_path / "snapshot", content)
    assert read_snapshot(tmp_path / "snapshot") == content | {"milestones": [1, 2]}


def test_optional_keys_are_filled_in_except_in_sparse_records():
    class DenseModel(Record):
        count: int = 7
        mask: Array | None = None

    class SparseModel(SparseRecord):
        children: dict[str, list[DenseModel]]
        label: str = ""

    content = {"children": {"first": [{}, {"count": 1}]}}
    fill_defaults(content, SparseModel.model_validate(content))
    expected = [{"count": 7, "mask": None}, {"count": 1, "mask": None}]
    assert content == {"children": {"first": expected}}


def test_a_summary_keeps_its_keys_and_its_events_are_validated(tmp_path):
    path, summary = tmp_path / "summary.json", read_summary(PROBATION_RUN / "summary.json")
    stored = json.loads((PROBATION_RUN / "summary.json").read_text())
    assert list(summary) == list(stored)
    del summary["events"][0]["candidates"]
    with pytest.raises(AsaError, match=r"events\.0\.found\.candidates"):
        write_summary(path, summary)
    path.write_text(json.dumps(stored | {"versions": {"format": 99}}))
    with pytest.raises(AsaError, match="format version 99"):
        read_summary(path)
    path.write_text("[]")
    with pytest.raises(AsaError, match=r"corrupt.*asa resume"):
        read_summary(path)

"""Skill records and digest paths of format 2, upgraded to the current format."""

from pathlib import Path

import pytest

from asa_garage import Skill
from asa_garage.storage.archive import to_canonical_json
from asa_garage.storage.files import read_skill_file
from asa_garage.storage.migrations.skill_records import migrate_skill_traits

FORMAT_2_FILES = sorted((Path(__file__).parents[1] / "fixtures/format-2/skills").glob("*.skill"))


@pytest.mark.parametrize("path", FORMAT_2_FILES, ids=lambda path: path.stem)
def test_a_migrated_record_equals_the_one_that_its_skill_writes(path):
    migrated = read_skill_file(path)["skill"]
    assert to_canonical_json(migrated) == to_canonical_json(Skill.load(path).to_record())


@pytest.mark.parametrize(
    ("old_path", "expected"),
    [
        ("episodes", "episodes"),
        ("behaviour.act@cpython-311", "policy.act@cpython-311"),
        ("behaviour.act.robot.behaviour.gain", "policy.act.robot.behaviour.gain"),
        ("behaviour.actions", "policy.actions"),
        ("behaviour.stop.LIMIT", "termination.stop.LIMIT"),
        ("behaviour.policy.0@cpython-311", "policy.query.0@cpython-311"),
        ("behaviour.skills", "policy.skills"),
        ("behaviour.skills[1].name", "policy.skills[1].name"),
        ("behaviour.skills[1].behaviour.max_steps", "policy.skills[1].termination.max_steps"),
        ("behaviour.skills[1].class.__init__@cpython-311", None),
        ("behaviour.class.__init__@cpython-311", None),
    ],
)
def test_digest_paths_are_renamed_or_dropped(old_path, expected):
    assert migrate_skill_traits({old_path: "digest"}) == ({expected: "digest"} if expected else {})

"""Digests of user code by attribute path."""

from dataclasses import dataclass

from asa_garage.numerics.dependencies import Dependencies, is_user_file
from asa_garage.skills.termination import Termination


@dataclass
class UserLimits:
    max_steps: int


def list_bytecode_paths(value):
    return [path for path in Dependencies({"root": value}, is_user_file).digests if "@" in path]


def test_generated_dataclass_methods_are_digested_only_for_user_classes():
    assert any(
        path.startswith("root.class.__init__") for path in list_bytecode_paths(UserLimits(3))
    )
    assert list_bytecode_paths(Termination(3)) == []


def test_user_code_is_reached_through_a_package_dataclass():
    (path,) = list_bytecode_paths(Termination(3, stop=lambda trace: True))
    assert path.startswith("root.stop@")


def test_a_package_installed_in_any_directory_is_not_user_code(tmp_path):
    (tmp_path / "library-1.0.dist-info").mkdir()
    (tmp_path / "library-1.0.dist-info" / "RECORD").write_text("library/layers.py,sha256=0,1\n")
    assert not is_user_file(str(tmp_path / "library" / "layers.py"))
    assert is_user_file(str(tmp_path / "my_task.py"))

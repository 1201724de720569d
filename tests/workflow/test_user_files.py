import sys

import pytest

from hermix.io.files import FileError
from hermix.pipeline import user_files
from hermix.pipeline.config_layers import merge_layers


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(user_files, "_imports_by_directory", {})


def write_plugin(directory, source, **modules):
    directory.mkdir()
    for name, content in {"policy": source, **modules}.items():
        (directory / f"{name}.py").write_text(content)
    return directory / "policy.py"


def test_plugins_with_equal_file_names_are_separate(tmp_path):
    paths = [write_plugin(tmp_path / str(gain), f"GAIN = {gain}") for gain in (0, 1)]
    assert [user_files.import_file(path).GAIN for path in paths] == [0, 1]


def test_helper_modules_with_equal_names_are_refused(tmp_path):
    source = "def get_gain():\n    import loader\n"
    first = write_plugin(tmp_path / "a", source, loader="import gains", gains="GAIN = 1")
    second = write_plugin(tmp_path / "b", "from gains import GAIN", gains="GAIN = 0")
    user_files.import_file(first)
    with pytest.raises(FileError, match=r"a/gains\.py and .*b/gains\.py both define"):
        user_files.import_file(second)


def test_null_in_a_later_layer_removes_an_own_problem():
    merged = merge_layers([{"own": {"mine": {"base": "search"}}}, {"own": {"mine": None}}])
    assert merged == {"own": {"mine": None}}

"""`envs/run`, with pins of one small package that only a local directory has."""

import os
import runpy
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from workflow_runner import ROOT, run_command


@pytest.fixture
def configure_pip(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)

    def write_config(text):
        (tmp_path / "pip.conf").write_text(text)
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))

    return write_config


@pytest.mark.parametrize(
    ("config", "expected_index"),
    [
        ("[global]\nquiet = 1\nindex-url = file:///a\n[list]\nindex-url = file:///b", "file:///a"),
        ("[global]\nindex-url = file:///a\n[install]\nindex-url = file:///b", None),
        ("[install]\nno-index = true", None),
        ("[global]\nclient-cert = client.pem", None),
    ],
)
def test_uv_is_used_only_with_all_of_pips_settings(
    configure_pip, monkeypatch, config, expected_index
):
    configure_pip(config)
    monkeypatch.setenv("HERMIX_VENV", sys.prefix)
    monkeypatch.setenv("UV_DEFAULT_INDEX", "file:///c")
    environment = runpy.run_path(str(ROOT / "envs/run"))["build_uv_environment"]()
    assert environment.get("UV_INDEX_URL") == expected_index
    assert bool(environment) == bool(expected_index)
    if environment:
        assert environment["UV_SYSTEM_CERTS"] == "1"
        assert "UV_DEFAULT_INDEX" not in environment


def write_wheel(directory, name):
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path := directory / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        for file_name, content in files.items():
            wheel.writestr(f"{name}-1.dist-info/{file_name}", content)
    return path


@pytest.mark.system
def test_environment_is_built_offline_and_keeps_other_files_when_moved(configure_pip, tmp_path):
    checkout, wheels = tmp_path / "checkout", tmp_path / "wheels"
    for directory in (checkout / "envs", wheels):
        directory.mkdir(parents=True)
    shutil.copy(ROOT / "envs/run", checkout / "envs")
    for name in ("installer", "requirements"):
        write_wheel(wheels, f"local_{name}")
        (checkout / f"envs/{name}.txt").write_text(f"local_{name}==1\n")
    (checkout / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    )
    (checkout / "backend.py").write_text(
        "import os, shutil\ndef build_editable(directory, *args, **kwargs):\n"
        f"    return os.path.basename(shutil.copy('{write_wheel(wheels, 'project')}', directory))\n"
    )
    configure_pip(f"[install]\nno-index = true\nfind-links = {wheels}\n")
    command = sys.executable, "envs/run", "python", "-c", "import local_requirements, project"
    run_command(*command, cwd=checkout, HERMIX_VENV=None)
    (checkout / ".venv/notes.txt").write_text("mine")
    moved = Path(shutil.move(checkout, tmp_path / "moved"))
    assert "installing" in run_command(*command, cwd=moved, HERMIX_VENV=None).stdout
    assert (moved / ".venv/notes.txt").read_text() == "mine"

"""Which paths become dependencies of a user's code."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import xarray as xr

from hermix.io.files import FileError
from hermix.pipeline import dependencies
from hermix.pipeline.recorder import DependencyRecorder
from hermix.pipeline.user_files import list_input_files

IMPORTS = """
import contextlib, ctypes, ctypes.util, functools, glob, os, pathlib, pickle, shutil, sqlite3
import subprocess, tempfile
from concurrent.futures import ThreadPoolExecutor
import netCDF4, xarray
"""


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Return a function that records a program in a directory with three data files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    monkeypatch.setattr(dependencies, "_get_current_state", dependencies.compute_path_state)
    monkeypatch.setattr("importlib.metadata.packages_distributions", dict)  # It takes 0.3 s.
    Path("flag").write_text("1")
    xr.Dataset({"value": 1.0}).to_netcdf("table.nc")
    with closing(sqlite3.connect("my data.db")) as connection:
        connection.execute("create table gains (value)")
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))

    def record_program(source):
        exec(IMPORTS, variables := {})
        recorder = DependencyRecorder([])
        try:
            exec(source, variables)
        finally:
            result = recorder.stop_recording(submitter_prefix=sys.prefix)
        assert recorder.edited_files == []
        assert not dependencies.has_changed_dependency(result)
        return result

    return record_program


@pytest.mark.parametrize(
    "expression",
    [
        "os.path.exists(name)",
        "os.path.lexists(name)",
        "pathlib.Path(name).is_file()",
        "os.access(name, os.R_OK)",
        "os.access(path=name, mode=os.R_OK)",
        "glob.glob(name)",
        "glob.glob(name + '*')",
        "list(pathlib.Path().glob(name))",
        "os.listdir()",
        "[f(*a) for f, *a in [(len, []), (os.access, name, os.R_OK)]]",
        "ThreadPoolExecutor().submit(os.lstat, name).exception()",
    ],
)
@pytest.mark.parametrize("name", ["flag", "absent"])
def test_tested_path_is_a_dependency(record, expression, name):
    result = record(f"name = {name!r}\n{expression}")
    assert result["untracked"] == ""
    Path("flag").rename("absent")
    assert dependencies.has_changed_dependency(result)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("netCDF4.Dataset('table.nc').close()", "table.nc"),
        ("netCDF4.Dataset(filename='table.nc', mode='r').close()", "table.nc"),
        ("with contextlib.suppress(OSError): netCDF4.Dataset('absent.nc')", "absent.nc"),
        ("with xarray.open_dataset('table.nc') as d: pickle.loads(pickle.dumps(d))", "table.nc"),
        ("sqlite3.connect('file:my%20data.db?mode=ro', uri=True).close()", "my data.db"),
        ("os.close(ctypes.CDLL(None).open(b'flag', os.O_RDONLY))", "flag"),
        (
            "with tempfile.TemporaryDirectory() as d:\n"
            "    os.symlink(os.path.abspath('flag'), d + '/link')\n"
            "    shutil.copy2(d + '/link', d + '/copy', follow_symlinks=False)\n"
            "    pathlib.Path(d, 'copy').read_text()\n"
            "    pathlib.Path(d, 'flag').touch()\n",
            "flag",
        ),
    ],
)
def test_file_that_a_library_opens_is_a_dependency(record, source, name):
    result = record(source)
    assert result["untracked"] == ""
    with Path(name).open("ab") as file:
        file.write(b"edit")
    assert dependencies.has_changed_dependency(result)


@pytest.mark.parametrize(
    "source",
    [
        "with tempfile.TemporaryDirectory() as d:\n"
        "    os.makedirs(d + '/a/b')\n"
        "    subprocess.run('echo 1 > a/solution', shell=True, cwd=d)\n"
        "    pathlib.Path(d, 'a/solution').resolve().read_text(), os.listdir(d)",
        "with tempfile.NamedTemporaryFile(dir='.') as f: os.stat(f.name), glob.glob('*')",
        "os.mkdir('work'); os.listdir('work'); os.stat('work'); os.rmdir('work')",
        "os.system('echo 1 > out'); pathlib.Path('out').read_text(); os.remove('out')",
        "if not os.path.exists('cache'): pathlib.Path('new').touch(); os.replace('new', 'cache')",
        "if not os.path.isdir('output'): os.mkdir('output')",
        "xarray.Dataset({'value': 2.0}).to_netcdf('table.nc')",
        "os.mkfifo('pipe'); os.stat('pipe')",
    ],
)
def test_own_files_leave_the_job_current(record, source):
    files = record(source)["files"]
    assert {"flag", "table.nc", "cache", "out"}.isdisjoint(files)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("subprocess.run(['grep', '--file=flag', 'flag'], cwd='.')", "starts a subprocess"),
        ("os.waitpid(os.posix_spawnp('cat', ['cat', 'flag'], os.environ), 0)", "starts a subp"),
        ("os.system('cat flag')", "starts a subprocess"),
        ("os.access(mode=os.R_OK, path='flag')", "passes a path on line 1"),
        ("netCDF4.Dataset(mode='r', filename='table.nc').close()", "passes a path on line 1"),
        ("os.stat(**{'path': 'flag'})", "passes a path"),
        (
            "with contextlib.closing(sqlite3.connect('my data.db', autocommit=True)) as database:\n"
            "    database.execute('insert into gains values (1)')",
            "uses my data.db while that file changes",
        ),
        ("list(map(os.stat, ['flag']))", "passes a path"),
    ],
)
def test_unobservable_reads_are_reported(record, source, expected):
    assert record(source)["untracked"].startswith(expected)


def test_search_for_a_system_library_is_no_subprocess_of_the_user(record):
    assert record("ctypes.util.find_library('m')")["untracked"] == ""


def test_inputs_are_files_patterns_or_directories(tmp_path):
    paths = [tmp_path / name for name in ("a[1].txt", "b/c/d.dat", "e/f.txt")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert list_input_files(["a[1].txt", "b/**/*.dat", "e"], tmp_path) == paths
    with pytest.raises(FileError, match=r"no file matches '\*\.csv'"):
        list_input_files(["*.csv"], tmp_path)

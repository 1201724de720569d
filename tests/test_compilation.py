"""`hermix compile`, the cache of kernels, and the notice of a first compilation."""

import gc
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

from hermix.compilation import STAGES

# These integrands have a lattice kernel like the others, but only ever use Sobol nodes.
UNREACHABLE_KERNELS = (
    "_integrate_lattice_accumulate_actions",
    "_integrate_lattice_accumulate_marginals",
)

KERNEL_SOURCE = """
from hermix.kernels.runtime.jit import compile_kernel

@compile_kernel
def add_one(x):
    return x + 1

@compile_kernel
def add_two(x):
    return x + 2
"""

# Permission bits do not bind root, so the test by which numba finds a writable directory fails.
READ_ONLY_SETUP = """
import tempfile
def refuse_file(dir):
    raise PermissionError(dir)
tempfile.TemporaryFile = refuse_file
"""


def run_in_terminal(code, directory):
    """Return what Python writes to a terminal on standard error, with numba's default cache."""
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "NUMBA_CACHE_LOCATOR_CLASSES": ""}
    reader, writer = pty.openpty()
    with os.fdopen(reader, "rb", buffering=0) as terminal, os.fdopen(writer, "wb") as stderr:
        command = [sys.executable, "-c", code + "\nimport sys; sys.stderr.write('end')"]
        subprocess.run(command, cwd=directory, env=environment, stderr=stderr, check=True)
        output = b""
        while not output.endswith(b"end"):
            output += terminal.read(4096)
    return output.removesuffix(b"end").decode().splitlines()


def test_notice_appears_once_and_a_read_only_cache_is_used(tmp_path):
    (tmp_path / "example.py").write_text(KERNEL_SOURCE)
    code = "import example; assert example.add_one(1) + example.add_two(1) == 5"
    (notice,) = run_in_terminal(code, tmp_path)
    assert "`hermix compile`" in notice
    code += "; assert example.add_one.stats.cache_hits and not example.add_one.stats.cache_path"
    assert run_in_terminal(READ_ONLY_SETUP + code, tmp_path) == []


@pytest.mark.long
def test_command_leaves_nothing_to_compile():
    command = [Path(sys.executable).with_name("hermix"), "compile"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    job_count = sum(map(len, STAGES))
    assert result.stderr.splitlines()[-1].endswith(f"] {job_count}/{job_count}")
    assert Path(result.stdout.split(" under ")[1].strip()).is_dir()
    for stage in STAGES:
        for job in stage.values():
            job()
    kernels = [
        value
        for value in gc.get_objects()
        if issubclass(type(value), Dispatcher)
        if value.py_func.__module__.startswith("hermix.") and value.stats.cache_path
    ]
    assert kernels
    missing = [kernel.py_func.__qualname__ for kernel in kernels if not kernel.signatures]
    assert [name for name in missing if not name.startswith(UNREACHABLE_KERNELS)] == []

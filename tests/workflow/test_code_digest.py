"""The digest of a script's imports, and numba's cache, after edits to a copy of the code."""

import sys

from workflow_runner import copy_checkout, run_command

DIGEST_PROGRAM = """
from hermix.pipeline import ROOT, code_digest
def compute_digests():
    for function in (code_digest.resolve_script_code, code_digest._parse_module):
        function.cache_clear()
    scripts = sorted(ROOT.glob("script_*"))
    return [code_digest.resolve_script_code(script).digest for script in scripts]
previous = compute_digests()
for name in {names}:
    path = ROOT / "workflow" / name
    path.write_text(path.read_text() + "\\nEDITED = True\\n")
    digests = compute_digests()
    print("".join("01"[old != new] for old, new in zip(previous, digests)))
    previous = digests
"""


def test_digest_follows_lazy_imports_and_benchmarks(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    scripts = [
        "from hermix import CoordinateMap",
        "def run():\n    from hermix import integrations",
        "lazy from benchmarks.registry import Target",
    ]
    for index, source in enumerate(scripts):
        (checkout / f"script_{index}.py").write_text(source)
    for name in ("hermix/integrations/probe.py", "benchmarks/rows/probe.py"):
        (checkout / "workflow" / name).touch()
    with (checkout / "workflow/hermix/integrations/__init__.py").open("a") as file:
        file.write("lazy from hermix.integrations import probe\n")
    names = [
        "hermix/surrogates/coordinates.py",
        "hermix/integrations/probe.py",
        "benchmarks/rows/probe.py",
    ]
    program = DIGEST_PROGRAM.format(names=names)
    output = run_command(sys.executable, "-c", program, PYTHONPATH=checkout / "workflow").stdout
    lazy_export_edit, integration_edit, benchmark_edit = output.split()
    assert lazy_export_edit[0] == "1"
    assert integration_edit[:2] == "01"
    assert benchmark_edit == "001"


def test_kernel_recompiles_after_edit_to_inlined_function(tmp_path):
    (tmp_path / "probe_kernel.py").write_text(
        "from hermix.kernels.runtime.jit import compile_kernel\n"
        "from hermix.kernels.probe_inline import get_constant\n"
        "@compile_kernel\ndef run_probe():\n    return get_constant()\n"
    )
    program = (
        "import hermix.kernels\n"
        f"hermix.kernels.__path__.append({str(tmp_path)!r})\n"
        "from hermix.kernels.probe_kernel import run_probe\n"
        "print(run_probe(), sum(run_probe.stats.cache_hits.values()))"
    )
    outputs = []
    for constant in (1, 1, 2):
        (tmp_path / "probe_inline.py").write_text(
            "from hermix.kernels.runtime.jit import compile_inline\n"
            f"@compile_inline\ndef get_constant():\n    return {constant}\n"
        )
        outputs.append(run_command(sys.executable, "-B", "-c", program).stdout.strip())
    assert outputs == ["1 0", "1 1", "2 0"]  # The value, and the number of cache hits.

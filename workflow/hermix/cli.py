"""The `hermix` command."""

import argparse
import sys
from pathlib import Path

from hermix import __version__
from hermix.pipeline import ROOT
lazy from hermix.compilation import compile_kernels  # It imports numba.

# These need the `workflow` extra, which `hermix init` and `hermix --version` do not.
lazy from hermix.pipeline.comparison import compare_results
lazy from hermix.pipeline.provenance import delete_results, list_leftovers
lazy from hermix.pipeline.slurm_status import get_job_status

_STUDY_SNAKEFILE = b'''"""Run with `snakemake --cores all`. Settings: config/config.yaml."""

from hermix.pipeline import SNAKEFILE


include: SNAKEFILE


rule default:
    input:
        rules.all.input,
'''


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. `arguments` defaults to `sys.argv[1:]`."""
    options = vars(_build_parser().parse_args(arguments))
    try:
        options.pop("command")(**options)
    except OSError as error:
        sys.exit(f"hermix: {error.filename}: {error.strerror}")
    except ModuleNotFoundError as error:
        sys.exit(f"hermix: {error}; install hermix with its `workflow` extra")
    except (ValueError, RuntimeError) as error:
        sys.exit(f"hermix: {error}")


def initialise_study(directory: Path) -> None:
    """Write the Snakefile and config directory of a new study, keeping any file that exists."""
    contents = {Path("Snakefile"): _STUDY_SNAKEFILE} | {
        path.relative_to(ROOT): path.read_bytes()
        for path in (ROOT / "config").rglob("*")
        if path.is_file() and path.name != "generate.py" and path.parent.name != "__pycache__"
    }
    for name, content in sorted(contents.items()):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (directory / name).open("xb") as file:
                file.write(content)
            print(f"wrote {name}")
        except FileExistsError:
            print(f"kept  {name}, which exists")
    print(f"Now run `snakemake --cores all` in {directory}. It needs the `workflow` extra.")


def _print_comparison(old: Path, new: Path) -> None:
    for heading, lines in compare_results(old, new).items():
        print(f"{heading}:", *lines or ["no differences"], sep="\n  ")


def _report_leftovers(directory: Path, delete: bool) -> None:
    leftovers = list_leftovers(directory)
    for path, status in leftovers.items():
        print(f"{status:8} {path}")
    if not leftovers:
        print("No leftovers.")
    elif delete:
        delete_results(directory, leftovers)
        print(f"Files deleted: {len(leftovers)}.")
    else:
        print("Nothing was deleted. Add --delete to delete these files.")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hermix", description="Manage a hermix study.")
    parser.add_argument("--version", action="version", version=__version__)
    add_command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser

    command = add_command("init", help="write a Snakefile and a config; existing files are kept")
    command.add_argument("directory", type=Path, metavar="DIR")
    command.set_defaults(command=initialise_study)

    command = add_command("compile", help="compile every kernel into the cache, on all cores")
    command.set_defaults(command=lambda: compile_kernels())  # noqa: PLW0108 (stays lazy)

    command = add_command("compare", help="show the settings, verdicts and values that differ")
    command.add_argument("old", type=Path, metavar="OLD", help="a results directory")
    command.add_argument("new", type=Path, metavar="NEW", help="another results directory")
    command.set_defaults(command=_print_comparison)

    command = add_command("leftovers", help="list the results of earlier configs or code")
    command.add_argument(
        "directory", type=Path, nargs="?", default="results", metavar="DIR", help="default: results"
    )
    command.add_argument("--delete", action="store_true", help="delete the listed files")
    command.set_defaults(command=_report_leftovers)

    command = add_command("slurm-status", help="print running, success or failed, for a profile")
    command.add_argument("job_id", metavar="ID", help="as `sbatch --parsable` prints it")
    command.set_defaults(command=lambda job_id: print(get_job_status(job_id)))
    return parser

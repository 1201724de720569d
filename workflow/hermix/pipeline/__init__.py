"""Support for the Snakefile and its scripts. Parsing the Snakefile imports no numerical library."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
"""The directory of the `hermix` package."""

ROOT = PACKAGE / "_workflow" if (PACKAGE / "_workflow").is_dir() else PACKAGE.parents[1]
"""The directory of the Snakefile: inside an installed package, or the root of a checkout."""

SNAKEFILE = str(ROOT / "Snakefile")
"""The path to give to Snakemake's `include:` or `module` directive."""

"""Rewrite config.yaml and the table in README.md from the models in `hermix.settings`.

Run `envs/run python config/generate.py` after changing a setting's declaration.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML

from hermix.settings.base import Section, get_origin, get_section_type
from hermix.settings.config import Settings

DIRECTORY = Path(__file__).resolve().parent
CONFIG_HEADER = """\
# Every setting, at its default except mixtures.files. README.md here gives limits and origins.
# Edit and run Snakemake again: only what an edit affects is rebuilt.
"""
TABLE_HEADER = "| Key | Default | Range | Origin | Meaning |\n|---|---|---|---|---|\n"

SHIPPED_VALUES = {"mixtures.files": ["config/mixtures/spike_and_slab.yaml"]}
"""The values in config.yaml that differ from the defaults."""


def format_value(value: Any) -> str:
    """Format a value as flow-style YAML on one line, with whole numbers as integers."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_value, value)) + "]"
    if isinstance(value, float):
        return f"{value:.15g}".replace("e-0", "e-")
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 1000
    yaml.dump([value], stream)
    return stream.getvalue().strip()[1:-1]


def get_default(field: FieldInfo) -> Any:
    """Return a setting's default as a JSON value."""
    return to_jsonable_python(field.get_default(call_default_factory=True))


def iterate_config_lines(section: type[Section], prefix: str = "") -> Iterator[str]:
    """Yield the commented YAML of a section, without indentation."""
    for key, field in section.model_fields.items():
        subsection = get_section_type(field)
        value = SHIPPED_VALUES.get(prefix + key, get_default(field))
        if not prefix:
            yield ""
        if subsection:
            yield "# " + str(subsection.__doc__).splitlines()[0].replace("`", "")
            yield f"{key}:"
            yield from (f"  {line}" for line in iterate_config_lines(subsection, f"{prefix}{key}."))
        elif isinstance(value, dict):
            yield f"# {field.description}"
            yield from (f"# For example: {format_value(item)}" for item in field.examples or ())
            yield f"{key}:"
            yield from (f"  {name}: {format_value(item)}" for name, item in value.items())
        else:
            yield f"{key}: {format_value(value)} # {field.description}"


def format_range(field: FieldInfo) -> str:
    """Describe a numeric setting's bounds."""
    labels = {"ge": "", "gt": "over ", "le": "", "lt": "under "}
    return " to ".join(
        label + format_value(getattr(constraint, name))
        for name, label in labels.items()
        for constraint in field.metadata
        if hasattr(constraint, name)
    )


def render_config() -> str:
    """Return the text of config.yaml."""
    return CONFIG_HEADER + "\n".join(iterate_config_lines(Settings)) + "\n"


def render_readme() -> str:
    """Return the text of README.md, which ends with the table of settings."""
    text = (DIRECTORY / "README.md").read_text("utf-8").partition(TABLE_HEADER)[0] + TABLE_HEADER
    for key, field in Settings.iterate_fields():
        value = get_default(field)
        default = "see config.yaml" if value and isinstance(value, dict) else format_value(value)
        cells = f"`{key}`", default, format_range(field), get_origin(field) or "", field.description
        text += "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |\n"
    return text


if __name__ == "__main__":
    for name, content in (("config.yaml", render_config()), ("README.md", render_readme())):
        (DIRECTORY / name).write_text(content, "utf-8")

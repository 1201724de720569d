"""The value types and the base class of every section of the config."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

MAX_NAME_LENGTH = 40
NULL_VALUES = None, "null"  # `--config` delivers a nested null as text.

Origin = Literal["paper", "assumed", "calibrated"]
Value = TypeVar("Value")


def _parse_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    if isinstance(value, str):  # `--config` delivers nested numbers as text.
        with contextlib.suppress(ValueError):
            return int(value) if value.isdecimal() else float(value)
    return value


def _remove_null_entries(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): entry for name, entry in value.items() if entry not in NULL_VALUES}
    return {} if value is None else value


def _wrap_scalar(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, (str, int, float)) else value


def _validate_name(value: str) -> str:
    characters = value.replace("-", "").replace("_", "")
    if not (
        value.isascii()
        and characters.isalnum()
        and value[0].isalnum()
        and len(value) <= MAX_NAME_LENGTH
    ):
        raise ValueError(
            f"a name is 1 to {MAX_NAME_LENGTH} ASCII letters, digits, _ or -, "
            f"and starts with a letter or digit (got {value!r})"
        )
    return value


Integer = Annotated[int, BeforeValidator(_parse_number)]
FiniteFloat = Annotated[float, BeforeValidator(_parse_number), AfterValidator(lambda x: x + 0.0)]
TupleOf = Annotated[tuple[Value, ...], BeforeValidator(_wrap_scalar)]
NamedEntries = Annotated[
    dict[Annotated[str, AfterValidator(_validate_name)], Value],
    BeforeValidator(_remove_null_entries),
]
"""A mapping with user-defined keys. A null value removes its entry."""


def declare_setting(
    default: Any, description: str, origin: Origin | None = None, **limits: Any
) -> Any:
    """Declare a setting. `origin` says where a value of the paper's benchmarks comes from."""
    return Field(default, description=description, json_schema_extra={"origin": origin}, **limits)


def get_origin(field: FieldInfo) -> Origin | None:
    """Return the origin of a setting's default value."""
    return cast(dict[str, Any], field.json_schema_extra)["origin"]


def format_unknown_key(key: str, paths: Iterable[str]) -> str:
    """Format the error for an unknown `key`, suggesting the closest of the dotted `paths`."""
    paths_by_key = {path.rpartition(".")[2]: path for path in sorted(paths, key=len, reverse=True)}
    matches = difflib.get_close_matches(key.rpartition(".")[2].lower(), paths_by_key, n=1)
    return f"unknown key {key!r}" + (
        f"; did you mean {paths_by_key[matches[0]]!r}?" if matches else ""
    )


class Section(BaseModel):
    """A group of settings. It is immutable, and refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if values is None:
            return {}
        if not isinstance(values, (dict, cls)):
            raise ValueError(f"should hold keys such as {next(iter(cls.model_fields))!r}")
        for key in dict(values):
            if key not in cls.model_fields:
                paths = [*cls.model_fields, *(path for path, _ in cls.iterate_fields())]
                raise ValueError(format_unknown_key(str(key), paths))
        return values

    @classmethod
    def iterate_fields(cls) -> Iterator[tuple[str, FieldInfo]]:
        """Yield the dotted path and the declaration of each setting, in nested sections too."""
        for key, field in cls.model_fields.items():
            if section := get_section_type(field):
                yield from ((f"{key}.{path}", inner) for path, inner in section.iterate_fields())
            else:
                yield key, field


def get_section_type(field: FieldInfo) -> type[Section] | None:
    """Return the class of a field that is a nested section, or None for a setting."""
    annotation = field.annotation
    return annotation if isinstance(annotation, type) and issubclass(annotation, Section) else None


def is_plugin_reference(source: str) -> bool:
    """Return whether `source` has the form `path/to/file.py:name`."""
    path, _, attribute = source.rpartition(":")
    return path.endswith(".py") and attribute.isidentifier()

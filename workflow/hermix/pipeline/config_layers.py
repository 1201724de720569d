"""Merge the layers of the config, of which later ones override earlier ones."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from hermix.settings.base import NULL_VALUES
from hermix.settings.config import Settings

type Config = dict[str, Any]

# Under these keys, a null value removes the entry.
_NAMED_ENTRY_KEYS = ("metrics", "own", "policies", "scenarios", "sweeps")


def merge_layers(layers: Iterable[Config]) -> Config:
    """Merge recursively. An empty section changes nothing, but null removes a named entry.

    The first layer that lists named entries replaces their defaults, unless it removes one.
    """
    return reduce(_merge_configs, layers, {})


def _merge_configs(base: Config, overrides: Config, path: tuple[str, ...] = ()) -> Config:
    merged, has_named_entries = dict(base), bool(path) and path[-1] in _NAMED_ENTRY_KEYS
    for key, value in overrides.items():
        base_value = base.get(key)
        if isinstance(value, dict):
            key_path = *path, str(key)
            if key not in base and key in _NAMED_ENTRY_KEYS:
                defaults = _get_default_entries(key_path)
                if any(value[name] in NULL_VALUES for name in value.keys() & defaults):
                    base_value = defaults
            base_value = base_value if isinstance(base_value, dict) else {}
            merged[key] = _merge_configs(base_value, value, key_path)
        elif has_named_entries or not (value is None and isinstance(base_value, dict)):
            merged[key] = value
    return merged


def _get_default_entries(path: tuple[str, ...]) -> Config:
    field = dict(Settings.iterate_fields()).get(".".join(path))
    return field.default if field else {}


def subtract_config(config: Config, base: Config) -> Config:
    """Return the items of `config` that `base` lacks or sets to another value, recursively."""
    return {
        key: subtract_config(value, base[key])
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in config.items()
        if key not in base or base[key] != value
    }


def list_changed_keys(old: Any, new: Any, path: str = "") -> list[tuple[str, Any, Any]]:
    """Return the dotted path and both values of each setting that differs; None if it is absent."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [(path, old, new)]
    return [
        change
        for key in old | new
        for change in list_changed_keys(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    ]

"""How a config's settings differ from the defaults, formatted for a page."""

from collections.abc import Mapping
from typing import Any

from hermix.settings.radar import Radar, Scenario


def format_setting(value: Any) -> str:
    """Format a setting's value, or a list of values, as it would be written in the config."""
    items = value if isinstance(value, list | tuple) else [value]
    return ", ".join(
        f"{item:.12g}" if isinstance(item, float) else str(item).lower() for item in items
    )


def list_scenario_changes(scenario: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """List the key, value and default of each setting of `scenario` that differs from `paper`."""
    rows = [
        (f"radar.{key}", format_setting(scenario[key]), format_setting(default))
        for key, default in [*Scenario(), ("clusters", Radar().clusters)]
        if key in scenario
    ]
    return [(key, value, default) for key, value, default in rows if value != default]

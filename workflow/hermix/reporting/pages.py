"""Rendering of HTML pages. Each is one file that works offline."""

import base64
from typing import Any

import jinja2

from hermix import __version__
from hermix.reporting.tables import Interval, Tag, format_limits, format_number


def render_page(template_name: str, **context: Any) -> str:
    """Render a template of `reporting/templates` with the variables in `context`.

    A template extends `base.html.j2`, fills its blocks `title` and `content`, and imports
    `show_table`, `show_figure` and `show_interval` from `macros.html.j2`. All text is escaped.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": format_number,
        "percent": lambda share: f"{float(share):.0%}",
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    environment.tests |= {
        "interval": lambda cell: isinstance(cell, Interval),
        "tag": lambda cell: isinstance(cell, Tag),
    }
    environment.globals |= {"format_limits": format_limits, "version": __version__}
    return environment.get_template(template_name).render(context)

"""Fills a report's template. Every value is escaped, so users' text stays text."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _figure(value: float, form: str = ".1%") -> str:
    return format(value, form) if math.isfinite(value) else "unknown"


_TEMPLATES.filters["figure"] = _figure


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)

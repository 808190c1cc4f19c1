"""HTML from templates. Everything is escaped, and a page may ask the network for nothing."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gcpl_med.files import atomic
from gcpl_med.reports.phrases import decimal, model_title, percent, probability, span

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS = decimal, model_title, percent, probability, span
_TEMPLATES.filters |= {phrase.__name__: phrase for phrase in _FILTERS}


def write_page(template: str, path: Path, **content: Any) -> None:
    with atomic(path) as scratch:
        stream = _TEMPLATES.get_template(template).stream(content)
        stream.dump(str(scratch), "utf-8", "backslashreplace")

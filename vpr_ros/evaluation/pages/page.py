"""The parts of a page that is one file, with no script and nothing to fetch.

Titles and cells pass through `escape`. Contents are HTML already.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from vpr_ros.evaluation.summaries import shown

_CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_NUMBER = re.compile(r"[-+0-9.,e%/ ]+")
_STYLE = (
    "\n"
    "body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff; "
    "max-width: 1160px; margin: 0 auto;\n"
    "       padding: 24px; overflow-wrap: anywhere }\n"
    "h1 { margin: 0 } "
    "h2 { margin: 1.6em 0 .5em; border-bottom: 1px solid #d8dee5 } "
    "h3 { margin: .6em 0 .3em }\n"
    "p, figcaption, .tiles span { color: #505c69 } "
    "img { max-width: 100% } "
    "figure { margin: 0; font-size: 12px }\n"
    ".tiles { display: flex; flex-wrap: wrap; gap: 10px; margin: 16px 0 }\n"
    ".tiles div { flex: 1 1 100px; display: grid; align-content: space-between;\n"
    "             padding: 10px 14px; background: #f1f4f8; border-radius: 8px }\n"
    ".tiles b { display: block; font-size: 24px; white-space: nowrap } "
    ".tiles .bad b { color: #c3200f }\n"
    ".grid { display: grid; "
    "grid-template-columns: repeat(auto-fill, minmax(min(100%, 460px), 1fr)); "
    "gap: 12px 28px }\n"
    ".pair { display: grid; grid-template-columns: 1fr 1fr; gap: 4px } "
    ".pair img { width: 100% }\n"
    "table { border-collapse: collapse; width: 100%; margin-bottom: 12px; "
    "font-variant-numeric: tabular-nums }\n"
    "td, th { padding: 3px 8px; text-align: left; border-bottom: 1px solid #e6eaef }\n"
    "th, .number { overflow-wrap: normal } .number { white-space: nowrap } "
    ".scrolls { overflow-x: auto }\n"
    "td:first-child { min-width: 9em } "
    "pre { background: #f1f4f8; padding: 12px; white-space: pre-wrap }\n"
    "li { color: #7a4b00 }\n"
)


def whole(title: str, body: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_POLICY}">'
        f"<title>vpr_ros: {escape(title)}</title><style>{_STYLE}</style></head>"
        f"<body>\n{body}\n</body></html>\n"
    )


def table(rows: Iterable[Sequence[Any]], headings: Sequence[str] = ()) -> str:
    lines = []
    for row in rows:
        lines.append("".join(_cell(shown(cell)) for cell in row))
    if not lines:
        return ""
    if headings:
        lines.insert(0, "".join(f"<th>{escape(heading)}</th>" for heading in headings))
    content = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="scrolls"><table>{content}</table></div>'


def _cell(text: str) -> str:
    """Long names may break anywhere, but numbers not."""
    kind = ' class="number"' if _NUMBER.fullmatch(text) else ""
    return f"<td{kind}>{escape(text)}</td>"


def plot(title: str, png: bytes | None) -> str:
    return part(title, image(png, "png", title) if png else "")


def image(data: bytes, kind: str, description: str) -> str:
    encoded = b64encode(data).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{encoded}">'


def part(title: str, content: str) -> str:
    return f"<section><h3>{escape(title)}</h3>{content}</section>" if content else ""


def grid(*parts: str) -> str:
    return f'<div class="grid">{"".join(parts)}</div>'

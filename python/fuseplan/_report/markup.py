"""HTML and SVG elements. Any text that is not `Markup` already is escaped."""

from collections.abc import Iterable
from html import escape

WIDTH = 1120
"""Of the page, in pixels."""


class Markup(str):
    __slots__ = ()


Content = str | Iterable["Content"]


def joined(*content: Content) -> Markup:
    return Markup("".join(map(_text, content)))


def _text(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    return escape(content) if isinstance(content, str) else joined(*content)


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`kind` is the class. An attribute that is None is left out."""
    shown = "".join(
        f' {"class" if key == "kind" else key}="{_value(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{shown}>{joined(*content)}</{name}>")


def _value(value: object) -> str:
    return (
        f"{value:.2f}".rstrip("0").rstrip(".") if isinstance(value, float) else escape(str(value))
    )


def rect(x: float, y: float, width: float, height: float, kind: str, *content: Content) -> Markup:
    return tag("rect", content, x=x, y=y, width=width, height=height, kind=kind)


def label(x: float, y: float, text: Content, kind: str | None = None) -> Markup:
    return tag("text", text, x=x, y=y, kind=kind)


def path(steps: str, kind: str, *content: Content) -> Markup:
    return tag("path", content, d=steps, kind=kind)


def tooltip(*lines: str) -> Markup:
    return tag("title", "\n".join(lines))


def link(anchor: str | None, *content: Content) -> Markup:
    return tag("a", content, href=anchor and f"#{anchor}")


def picture(width: float, height: float, about: str, *content: Content) -> Markup:
    """In a window that is too narrow it shrinks a little, and then scrolls sideways."""
    attributes = {
        "viewBox": f"0 0 {width:.0f} {height:.0f}",
        "style": f"min-width:{0.7 * width:.0f}px",
        "aria-label": about,
    }
    return tag("div", tag("svg", content, **attributes), kind="scroll")

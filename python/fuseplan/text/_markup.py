"""A reply without its typography, its Markdown and its hidden reasoning."""

import re

from fuseplan._core.contest.errors import malformed

_PLAIN_FORMS = {
    "\u2018\u2019": "'",
    "\u201c\u201d": '"',
    "\u2010\u2011\u2013\u2212": "-",
    "\u3001": ",",
    "\xd7": "x",
    "\u2026": "...",
    "`$\\": " ",
    "\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff": "",
}
_PLAIN = {ord(mark): plain for marks, plain in _PLAIN_FORMS.items() for mark in marks}
_PLAIN |= {full_width: chr(full_width - 0xFEE0) for full_width in range(0xFF01, 0xFF5F)}
# A star between digits multiplies; any other is emphasis.
_BLANKS = re.compile(r"(?:[^\S\n]|(?<![0-9])\*|\*(?![0-9]))+")
_THOUGHT_TAG = re.compile(r"(?i)<(/?)(?:think|thinking|reasoning)>")


def plain_answer(reply: str) -> str:
    """Its only blanks are single spaces and newlines."""
    lines = "\n".join(reply.replace("\\_", "_").splitlines())
    return _without_thoughts(_BLANKS.sub(" ", lines.translate(_PLAIN)))


def _without_thoughts(text: str) -> str:
    """A chat template may have opened the first thought, so a closing tag alone ends one too."""
    kept, at, is_thinking = [], 0, False
    for tag in _THOUGHT_TAG.finditer(text):
        if not is_thinking and not tag[1]:
            kept.append(text[at : tag.start()])
        at, is_thinking = tag.end(), not tag[1]
    if is_thinking:
        raise malformed("the reply ends inside its reasoning, before any action; keep it shorter")
    return "\n".join([*kept, text[at:]])

"""Finding the action in a model's reply.

A *statement* is a run of fields such as `ops=[0,1]`, usually after the word SCHEDULE. A reply may
hold several, as it weighs them; it is read only if it is plain which one is meant. Each pattern
looks a bounded way ahead or stops at the next bracket, so the time is linear in the reply's length.
"""

import re
from dataclasses import dataclass, field

from fuseplan._core.contest.records import malformed
from fuseplan._core.values import brief
from fuseplan.text._command import EXAMPLE, FORMAT, Command, command_of, format_action

LONGEST_REPLY = 2**20
MOST_STATEMENTS = 1024
# How many characters beside a statement say what part it plays in the reply.
_NEAR = 60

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

_SPELLINGS = {
    "ops": "ops op op_ids operations operation_ids",
    "config": "config configuration granularity",
    "retain": "retain retains retained tensors_to_retain",
    "order": "order traversal traversal_order",
}
_NAMES = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
_KEY = "|".join(_NAMES)

# A field's value: a list, a quoted string, or bare items such as `0,1` or `row snake`.
_LIST = r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}"
_WORD = r"(?:(?:op|tensor|row|column) (?=[0-9]|snake))?[\w#-]+(?:(?:\.+|\*|/)\w+)*"
_WORDS = rf"{_WORD}(?: ?, ?(?=(?:op|t)? ?[0-9]){_WORD})*"
_VALUE = rf"""{_LIST}|"[^"\n]*"|'[^'\n]*'|{_WORDS}"""
_GAP = r"""[\s,;:|("'{}>-]{0,24}(?:(?:with|and) )?"""
_FIELD = re.compile(
    rf"""(?ia)({_GAP})({_KEY})["'}}]?(?: ?([=:])\s{{0,4}}| ?(?=\[))(?:({_VALUE})(?!\w| ?=))?"""
)
# `ready ops: [0]` is prose, and so starts nothing.
_START = re.compile(
    rf"""(?ia)(?<![a-z0-9])(?:(schedule)(?![a-z0-9])|(?:{_KEY})(?: ?=|["'] ?:)"""
    rf"|(?<![a-z] )(?:{_KEY}): ?\[)"
)
_UNNAMED_OPS = re.compile(r"[ :(]{0,3}(\[[^\[\]]*\])")

# What stands around a statement. A line may open with a label, a tag, a bullet or a number, but a
# label such as `Then:` or `Step 2:` makes it part of a plan.
_LABEL = r"(?![^\n:]*(?:then|later|after|next step|step [0-9]|option|alternative))[^\n:]{0,30}:"
_LINE_OPENING = re.compile(rf"(?i)(?:\A|\n)(?:{_LABEL}|<\w+>)?[^\w\n]*(?:[0-9]+[.)] )?\Z")
_LINE_CLOSING = re.compile(r"[^\w\n]{0,20}(?:\n|\Z|#|//|</)")
_AS_ANSWER = re.compile(r"(?i)(?:final (?:answer|action)(?: is)?|<answer|<action)\W+(?:text\n)?\Z")

# What may follow a statement and be meant as part of it.
_MORE_IDS = re.compile(r"(?i)[ ,;+&|]{0,4}(?:(?:and|or|to|then) |- ?)?(?:[][]|\.\.|(?:op|t)? ?\d)")
_OTHER_FIELD = re.compile(r"""[ ,;]{0,4}(?:(\w+) ?(?:=|: ?\[)|\s{1,4}(\w+)=\[|\s*"(\w+)": ?\[)""")
_MENTIONS = {
    "config": re.compile(
        r"(?i)\b(?:config|granularity|tile)[^.]{0,12}?[0-9] ?[,x]|\b[whk] ?="
        r"|[0-9] ?[x*] ?[0-9]{1,20} ?[x*] ?[0-9]|\( ?(?:[0-9]{1,20} ?, ?){2}[0-9]{1,20} ?\)"
    ),
    "retain": re.compile(r"(?i)\b(?:retain|keep)[^.]{0,15}?[0-9]"),
    "order": re.compile(r"""(?i)snake|\b(?:order|traversal)[ "=:]{0,3}\["""),
}
# A next line that is nothing but a field without its sign, such as `retain T2`.
_BARE_FIELD = re.compile(
    rf"(?im)[^\w\n]*\n[^\w\n]*(?:and )?(?:{_KEY}|keep) (?:{_WORDS}|{_LIST})[^\w\n]*$"
)


@dataclass(eq=False)
class _Statement:
    start: int
    end: int
    has_keyword: bool
    fields: dict[str, str] = field(default_factory=dict)
    fault: str | None = None


def parse_action(text: str) -> Command:
    """The action in a reply, which may have prose, reasoning and Markdown around it.

    Raises `ScheduleError` with the code `malformed` if there is none, or if it is unclear.
    """
    if not isinstance(text, str):
        raise TypeError(f"expected the reply as a str, not {type(text).__name__}")
    if len(text) > LONGEST_REPLY:
        raise malformed(f"the reply is too long; the limit is {LONGEST_REPLY:,} characters")
    text = _plain_answer(text)
    statements = _statements(text)
    first, *others = _contenders(text, [each for each in statements if "ops" in each.fields])
    command = _command(text, first)
    for other in (_command(text, each) for each in others):
        if _meaning(other) != _meaning(command):
            both = " and ".join(brief(format_action(each)) for each in (command, other))
            raise malformed(f"the reply has more than one action, such as {both}; send just one")
    for stray in statements:
        if "ops" not in stray.fields and _is_addition(text, stray, first):
            _check_repeats(stray, command)
    return command


def _statements(text: str) -> list[_Statement]:
    found: list[_Statement] = []
    at = 0
    while start := _START.search(text, at):
        fields_start = start.end() if start[1] else start.start()
        statement = _Statement(start.start(), fields_start, has_keyword=bool(start[1]))
        _read_fields(text, statement)
        at = max(statement.end, start.end())
        if statement.fields:
            found.append(statement)
        if len(found) > MOST_STATEMENTS:
            raise malformed(f"the reply has over {MOST_STATEMENTS:,} actions; send just one")
    return found


def _read_fields(text: str, statement: _Statement) -> None:
    fields = statement.fields
    if statement.has_keyword and (unnamed := _UNNAMED_OPS.match(text, statement.end)):
        fields["ops"], statement.end = unnamed[1], unnamed.end()
    while not statement.fault and (found := _FIELD.match(text, statement.end)):
        gap, key, sign, value = found.groups()
        name = _NAMES[key.lower()]
        # As in `Order: op 0 runs first`.
        is_prose = sign == ":" and not (
            value and (value[0] in "[{\"'" or _LINE_CLOSING.match(text, found.end()))
        )
        if "\n" in gap and (name in fields or is_prose):
            return
        if name in fields:
            statement.fault = f"{name} is given twice; give it once"
        elif value is None:
            rest = brief(text[found.end() : found.end() + 20])
            statement.fault = f"{name} is followed by {rest}, not by a closed list or a value"
        fields[name], statement.end = value or "", found.end()


def _contenders(text: str, statements: list[_Statement]) -> list[_Statement]:
    """The statements that may be the reply's action. It is clear only if they all agree."""
    if not statements:
        raise malformed(f"the reply has no action; write one line such as {EXAMPLE}")
    answers = [each for each in statements if _is_after(_AS_ANSWER, text, each)]
    alone = [
        each
        for each in statements
        if _is_after(_LINE_OPENING, text, each) and _LINE_CLOSING.match(text, each.end)
    ]
    if any(each.has_keyword for each in statements):
        statements = [each for each in statements if each.has_keyword or each in answers + alone]
    # What comes before the answer, or before the first line of its own, is a draft. What comes
    # after it may be a change of mind.
    start = (answers or alone or statements)[0].start
    return [each for each in statements if each.start >= start]


def _is_after(pattern: re.Pattern[str], text: str, statement: _Statement) -> bool:
    return bool(pattern.search(text, max(0, statement.start - _NEAR), statement.start))


def _command(text: str, statement: _Statement) -> Command:
    """Refuses a statement that goes on in a way that would otherwise be dropped unseen."""
    if statement.fault:
        raise malformed(statement.fault)
    command = command_of(statement.fields)
    after = text[statement.end : statement.end + 4 * _NEAR]
    line = re.split("\n|#|//", after)[0]
    if (other := _OTHER_FIELD.match(after)) and (key := "".join(other.groups(""))) not in _NAMES:
        raise malformed(f"{brief(key)} is not a field; the fields are {', '.join(_SPELLINGS)}")
    if _MORE_IDS.match(line):
        raise malformed(f"{brief(line.strip())} is left over; give each field one list in brackets")
    if bare := _BARE_FIELD.match(after):
        line = bare[0]
    for name, mention in _MENTIONS.items():
        if name not in statement.fields and mention.search(line):
            raise malformed(f"{name} seems to follow the action; write it inside, as in {FORMAT}")
    return command


def _is_addition(text: str, stray: _Statement, action: _Statement) -> bool:
    """Whether fields without ops are JSON, open a later line, or come just before the action."""
    if text.endswith('"', 0, stray.start):
        return True
    if stray.start > action.start:
        return _is_after(_LINE_OPENING, text, stray)
    return action.start - stray.end < _NEAR and not text[stray.end : action.start].strip(" ,\n")


def _check_repeats(stray: _Statement, command: Command) -> None:
    """Fields apart from the action may explain it, but not change it."""
    if stray.fault:
        raise malformed(stray.fault)
    said, meant = _meaning(command_of({"ops": "[]", **stray.fields})), _meaning(command)
    for name in stray.fields:
        if said[name] != meant[name]:
            raise malformed(f"{name} is given apart from the action; write one line, as {FORMAT}")


def _meaning(command: Command) -> dict[str, object]:
    return {
        "ops": sorted(command.operation_ids),
        "config": command.config,
        "retain": set(command.tensors_to_retain),
        "order": command.traversal_order,
    }


def _plain_answer(reply: str) -> str:
    """Without typography, Markdown or reasoning. Its only blanks are single spaces and newlines."""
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

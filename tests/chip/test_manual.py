"""The manual's tables say what the code does."""

import re

from fuseplan._core.chip.functions import FUNCTIONS
from support import ROOT


def test_every_function_is_listed_with_its_cost():
    page = (ROOT / "docs" / "chip" / "mappings.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+) \| (.*)$", page, re.MULTILINE)
    listed = {name: int(cost) for cost, row in rows for name in re.findall(r"`(\w+)`", row)}
    assert listed == {name: function.operations for name, function in FUNCTIONS.items()}

"""A sweep's rows as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fuseplan._core.files import StrPath, write_atomically


def csv_text(
    columns: Sequence[str], rows: Iterable[Mapping[str, Any]], path: StrPath | None
) -> str:
    """Also written to `path`, if that is given."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    if path is not None:
        write_atomically(path, text.getvalue())
    return text.getvalue()

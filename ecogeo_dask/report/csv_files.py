"""Tables as CSV that a spreadsheet opens with users' text intact."""

from typing import Any

import pandas as pd

from ecogeo_dask.compute.tasks import run_tasks

_ROWS_A_TASK = 2000  # pandas takes a microsecond to write each number


def as_csv(table: pd.DataFrame) -> bytes:
    texts = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    safe = table.assign(**{name: table[name].map(_as_text) for name in texts}).rename(columns=_as_text)
    parts = [safe.iloc[start : start + _ROWS_A_TASK] for start in range(_ROWS_A_TASK, len(safe), _ROWS_A_TASK)]
    text = safe.iloc[:_ROWS_A_TASK].to_csv(index=False, lineterminator="\n") + "".join(run_tasks(_lines, parts))
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the mark to see UTF-8


def _lines(rows: pd.DataFrame) -> str:
    return rows.to_csv(index=False, header=False, lineterminator="\n")


def _as_text(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not value.removeprefix("-").isdecimal() else value

"""Results as pandas data frames with fixed column types."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd

from graphward.core.errors import GraphwardError

_NULLABLE_TYPES = {"integer": "Int64", "boolean": "boolean"}
_FLOAT_KINDS = {"floating", "mixed-integer-float", "empty"}


def build_dataframe(
    rows: Iterable[Mapping[str, Any]], float_columns: Collection[str] = ()
) -> pd.DataFrame:
    """Return a frame whose text is categorical, and whose integers and booleans are nullable.

    A column with no value at all, or in `float_columns`, is float64.
    """
    rows = list(rows)
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        present = [value for value in values if value is not None]
        kind = pd.api.types.infer_dtype(present)
        if name in float_columns or kind in _FLOAT_KINDS:
            columns[name] = pd.Series(values, dtype="float64")
        elif kind in _NULLABLE_TYPES:
            columns[name] = pd.Series(values, dtype=_NULLABLE_TYPES[kind])
        else:  # the categories keep the order of the rows, as plots and pivots then do
            texts = [None if value is None else str(value) for value in values]
            categories = list(dict.fromkeys(map(str, present)))
            columns[name] = pd.Series(pd.Categorical(texts, categories))
    return pd.DataFrame(columns)


def require_table_name(table: str, names: Collection[str]) -> None:
    if table not in names:
        raise GraphwardError(f"table is {table!r}; expected one of {', '.join(names)}.")

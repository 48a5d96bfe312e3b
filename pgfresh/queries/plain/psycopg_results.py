"""What is kept of a plain psycopg query: libpq's own result, which nothing ever changes.

So the driver makes a hit's rows as it does any others, with the cursor's own row factory and loaders.
"""

from collections.abc import Iterator
from typing import Any

from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from pgfresh.queries.execution import MAX_ROWS, AwaitedExecution, Fetched

# What libpq allocates for a result, and for each row and each value besides its bytes.
_BYTES_OF_A_RESULT, _BYTES_OF_A_ROW, _BYTES_OF_A_VALUE = 3400, 8, 17


class RawRows:
    """To the audit and to a digest, it is a list of rows whose values are bytes."""

    __slots__ = ("result",)

    def __init__(self, result: PGresult) -> None:
        self.result = result

    def __len__(self) -> int:
        return self.result.ntuples

    def __iter__(self) -> Iterator[tuple[bytes | None, ...]]:
        value, columns = self.result.get_value, range(self.result.nfields)
        return (tuple([value(row, column) for column in columns]) for row in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        columns = [(self.result.fname(n), self.result.ftype(n)) for n in range(self.result.nfields)]
        return tuple, ([columns, *self],)

    def __sizeof__(self) -> int:
        values = sum(len(value) for row in self for value in row if value)
        return (
            _BYTES_OF_A_RESULT
            + values
            + len(self) * (_BYTES_OF_A_ROW + _BYTES_OF_A_VALUE * self.result.nfields)
        )

    def put_in(self, cursor: Any) -> None:
        """As `execute` does with the server's answer. The driver has no public way to do that."""
        if cursor.pgresult is not self.result or cursor.rownumber:
            cursor._reset()  # noqa: SLF001
            cursor._last_query, cursor._tx, cursor._results = None, Transformer(cursor), [self.result]  # noqa: SLF001
            cursor._select_current_result(0)  # noqa: SLF001


class RawExecution(AwaitedExecution):
    __slots__ = ()

    async def fetch(self) -> Fetched | None:
        result = self.cursor.pgresult
        if result is None or result.status != ExecStatus.TUPLES_OK or result.ntuples > MAX_ROWS:
            return None
        rows: Any = RawRows(result)
        return Fetched(None, rows)

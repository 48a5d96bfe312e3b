"""Run discovery on a psycopg connection."""

import psycopg

from pgfresh.queries.discovery import TREE_SETTINGS, Parsed, discover


class PsycopgChannel:
    def __init__(self, connection):
        self.connection = connection

    def parse(self, sql, types):
        notices = []

        def keep(notice):
            notices.append((notice.message_primary, notice.message_detail))

        self.connection.add_notice_handler(keep)
        try:
            result = self.connection.pgconn.prepare(b"", sql.encode(), list(types) or None)
        finally:
            self.connection.remove_notice_handler(keep)
        if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
        return Parsed(notices)

    def rows(self, sql):
        result = self.connection.execute(sql, prepare=False).pgresult
        cells = ([result.get_value(r, c) for c in range(result.nfields)] for r in range(result.ntuples))
        return [tuple(None if cell is None else cell.decode() for cell in row) for row in cells]


def examine(connection, sql, types=(), declared=None, channel=PsycopgChannel):
    with connection.transaction(force_rollback=True):
        connection.execute(TREE_SETTINGS, prepare=False)
        return discover(channel(connection), sql, types, declared or {})

"""A loopback proxy that makes the link to PostgreSQL misbehave on demand."""

import asyncio
import threading
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict

from tests.support.urls import with_parts

_ENCRYPTION_REQUESTS = {(80877103).to_bytes(4), (80877104).to_bytes(4)}  # TLS and GSS
_NOTIFICATION = b"A"
_BACKEND_KEY = b"K"
_QUERIES = (b"Q", b"E")  # a simple Query, or the Execute of a prepared one


class Proxy:
    """A context manager. Connect to `url`; `queries` counts the statements sent through it."""

    def __init__(self, dsn):
        self.drop_notifications = False
        self.makes_up_key = False
        """If set, it announces another process id than the backend's, as Neon's proxy does."""
        self.queries = self.connections = 0
        self.delay = 0
        """Seconds by which each statement is held up."""
        self.records, self.requests = False, []
        """While `records` is set, every message to the server is kept."""
        self.errors = []
        """Each error that the server has sent."""
        self._dsn = dsn
        self._holding = False
        self._held = []
        self._writers = set()
        self._flowing = asyncio.Event()
        self._flowing.set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = with_parts(self._dsn, host="127.0.0.1", port=self._server.sockets[0].getsockname()[1])
        self._thread = threading.Thread(target=self._loop.run_forever, name="test-proxy", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result(10)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def freeze(self):
        """Pass nothing either way, not even a hang-up, on old and new connections alike."""
        self._call(self._flowing.clear)

    def thaw(self):
        self._call(self._flowing.set)
        self._call(self._deliver_held)

    def hold_notifications(self):
        """Keep notifications back while everything else overtakes them."""
        self._holding = True

    def release_notifications(self):
        def release():
            self._holding = False
            self._deliver_held()

        self._call(release)

    def retarget(self, dsn):
        """Send new connections to another server."""
        self._dsn = dsn

    def sever(self):
        """Cut every open connection. New ones are still accepted."""
        self._call(self._abort_all)

    def _call(self, function):
        async def call():
            function()

        asyncio.run_coroutine_threadsafe(call(), self._loop).result(10)

    def _abort_all(self):
        for writer in self._writers:
            writer.transport.abort()

    def _deliver_held(self):
        if self._flowing.is_set() and not self._holding:
            held, self._held = self._held, []
            for writer, message in held:
                if not writer.is_closing():
                    writer.write(message)

    async def _close(self):
        # Accept no more, but let those half accepted finish: closing the server now would leak them.
        self._loop.remove_reader(self._server.sockets[0].fileno())
        self._flowing.set()
        await asyncio.sleep(0)
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            self._abort_all()
            await asyncio.wait(tasks, timeout=0.01)
        self._server.close()

    async def _serve(self, from_client, to_client):
        writers = [to_client]
        self.connections += 1
        self._writers.add(to_client)
        try:
            with suppress(OSError, EOFError):
                startup = await _read_sized(from_client)
                while startup[4:] in _ENCRYPTION_REQUESTS:
                    await self._flowing.wait()
                    to_client.write(b"N")
                    startup = await _read_sized(from_client)
                await self._flowing.wait()
                from_server, to_server = await self._connect()
                writers.append(to_server)
                self._writers.add(to_server)
                to_server.write(startup)
                await asyncio.gather(
                    self._pump(from_client, to_server, self._admit_request),
                    self._pump(from_server, to_client, self._admit_reply),
                )
        finally:
            for writer in writers:
                writer.close()
                with suppress(OSError):
                    await writer.wait_closed()
                self._writers.discard(writer)

    async def _connect(self):
        parts = conninfo_to_dict(self._dsn)
        host, port = parts["host"], int(parts.get("port", 5432))
        if host.startswith("/"):
            return await asyncio.open_unix_connection(f"{host}/.s.PGSQL.{port}")
        return await asyncio.open_connection(host, port)

    async def _pump(self, reader, writer, admit):
        with suppress(OSError, EOFError):
            while True:
                message = await reader.readexactly(1) + await _read_sized(reader)
                if self.delay and admit == self._admit_request and message.startswith(_QUERIES):
                    await asyncio.sleep(self.delay)
                await self._flowing.wait()
                if writer.is_closing():
                    break
                if admit(message, writer):
                    writer.write(message)
                    await writer.drain()
        await self._flowing.wait()
        writer.close()

    def _admit_request(self, message, writer):
        self.queries += message.startswith(_QUERIES)
        if self.records:
            self.requests.append(message)
        return True

    def _admit_reply(self, message, writer):
        if message.startswith(b"E"):
            self.errors.append(message)
        if self.makes_up_key and message.startswith(_BACKEND_KEY):
            writer.write(message[:5] + (1).to_bytes(4) + message[9:])
            return False
        if not message.startswith(_NOTIFICATION):
            return True
        if not self.drop_notifications:
            self._held.append((writer, message))
            self._deliver_held()
        return False


async def _read_sized(reader):
    size = await reader.readexactly(4)
    return size + await reader.readexactly(int.from_bytes(size) - 4)

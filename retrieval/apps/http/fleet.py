"""Adds up the metrics of all workers, living and dead, through a folder that they share.

Each worker alone writes its own file: every second, and whenever a scrape connects to its socket.
A scrape reports nothing but what the files hold, and files stay, so no total ever goes backwards.
"""

import asyncio
import json
import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from prometheus_client import generate_latest, registry
from prometheus_client.core import GaugeMetricFamily, Metric

from db_triggers.errors import first_line

logger = logging.getLogger("pgfresh")

SAVE_INTERVAL = 1.0
ANSWER_TIMEOUT = 1.0

# These report the worst worker. All else is a sum.
_COMBINE: dict[str, Callable[[list[float]], float]] = {
    "pgfresh_lease_age_seconds": max,
    "pgfresh_caching": min,
}


class Fleet:
    def __init__(self, folder: Path, collector: registry.Collector) -> None:
        self._folder = folder
        self._collector = collector
        self._file = folder / f"{os.getpid()}-{secrets.token_hex(3)}.json"  # process ids are used again
        self._failing = False

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        self._save()
        with closing(await asyncio.start_unix_server(self._asked, self._file.with_suffix(".sock"))):
            saving = asyncio.create_task(self._keep_saving())
            try:
                yield
            finally:
                saving.cancel()
                self._save()

    async def scrape(self) -> bytes:
        sockets = list(self._folder.glob("*.sock"))
        answers = await asyncio.gather(*map(_ask_to_save, sockets))
        living = {socket.stem for socket, alive in zip(sockets, answers, strict=True) if alive}
        saved = {file.stem: json.loads(file.read_bytes()) for file in self._folder.glob("*.json")}
        return generate_latest(_Totals(saved, living))

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(SAVE_INTERVAL)
            self._save()

    def _asked(self, _: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            self._save()

    def _save(self) -> None:
        families = [
            (family.name, family.documentation, family.type, [sample[:3] for sample in family.samples])
            for family in self._collector.collect()
        ]
        draft = self._file.with_suffix(".draft")
        try:
            draft.write_text(json.dumps(families))
            draft.replace(self._file)
        except OSError as error:
            if not self._failing:
                logger.warning("Metrics are not being updated (%s). Check TMPDIR.", first_line(error))
            self._failing = True
        else:
            self._failing = False


async def _ask_to_save(socket: Path) -> bool:
    """Whether the worker is alive. One that is too busy to answer counts with its last file."""
    try:
        async with asyncio.timeout(ANSWER_TIMEOUT):
            reader, writer = await asyncio.open_unix_connection(socket)
            with closing(writer):
                await reader.read()
    except TimeoutError:
        return True
    except OSError:
        return False
    return True


class _Totals(registry.Collector):
    def __init__(self, saved: Mapping[str, Any], living: set[str]) -> None:
        self._saved = saved
        self._living = living

    def collect(self) -> Iterator[Metric]:
        values: dict[tuple[str, str, str], dict[tuple[str, Any], list[float]]] = {}
        for worker, families in self._saved.items():
            for name, documentation, kind, samples in families:
                if kind == "counter" or worker in self._living:
                    series = values.setdefault((name, documentation, kind), {})
                    for sample, labels, value in samples:
                        series.setdefault((sample, tuple(labels.items())), []).append(value)
        for description, series in values.items():
            family = Metric(*description)
            for (sample, labels), found in series.items():
                family.add_sample(sample, dict(labels), _COMBINE.get(sample, sum)(found))
            yield family
        yield GaugeMetricFamily("pgfresh_workers", "Workers that are running.", len(self._living))

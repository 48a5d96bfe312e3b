"""Replays Zipf-distributed searches against a stream of publishes, and plots hits and stale answers.

The database, the listener and the searches are real. The clock of the TTLs is the replay's own, so the
result does not depend on the machine's speed.
"""

import asyncio
import random
from collections import Counter
from pathlib import Path

import psycopg
from matplotlib import pyplot

from benchmarks import corpus
from benchmarks.common import ROOT, Report
from benchmarks.survival import SET_STATUS
from pgfresh.core.store import Store
from retrieval import KnowledgeBase, SearchOutcome, SearchRecord, Settings
from retrieval.request import Request
from retrieval.runtime import runtime_of
from retrieval.search.layers import Layers, embedder_from
from retrieval.search.searcher import Searcher

RATES = (0.1, 1, 10)
SEARCHES_A_SECOND = 100
TTL_ALONE, DROP_EVERYTHING, SELECTIVE = POLICIES = ("TTL alone", "Drop everything", "pgfresh")
COLOURS = ("#d1495b", "#9aa0a6", "#00798c")

Tally = Counter[tuple[str, str]]


class Replay:
    """All three policies see the same searches and publishes, in step."""

    def __init__(self, kb: KnowledgeBase, settings: Settings) -> None:
        self.now = 0.0
        self.tally: Tally = Counter()
        self.truth: dict[str, SearchOutcome] = {}  # what the database says, until the next publish
        self._kb, self._settings = kb, settings
        self._ttl_alone = self._cache()
        self._searchers = {DROP_EVERYTHING: self._searcher(False), SELECTIVE: self._searcher(True)}

    def _cache(self) -> Store:
        return Store(
            max_entries=self._settings.retrieval_cache_max_entries,
            ttl=self._settings.retrieval_cache_ttl_seconds,
            clock=lambda: self.now,
        )

    def _searcher(self, selective: bool) -> Searcher:
        settings = self._settings.model_copy(update={"retrieval_selective_invalidation": selective})
        layers = Layers(settings, self._cache())
        runtime = runtime_of(self._kb)
        layers.embeddings = runtime.layers.embeddings
        return Searcher(
            settings, layers, runtime.feed, None, embedding=embedder_from(settings), reranker=None
        )

    async def search(self, text: str) -> None:
        request = Request.parse(text, None, None, None, None, None, self._settings.retrieval_top_k)
        served = {TTL_ALONE: self._ttl_alone.get(text)}
        for policy, searcher in self._searchers.items():
            records: list[SearchRecord] = []
            outcome = await searcher.search(
                request, runtime_of(self._kb).engine, strict=False, conversation=None, recorder=records.append
            )
            served[policy] = outcome if records[0].layer == "cache" else None
            if served[policy] is None:
                self.truth[text] = outcome
        if text not in self.truth:
            self.truth[text] = await self._kb.search(text)
        if served[TTL_ALONE] is None:
            self._ttl_alone.set(text, self.truth[text])
        for policy, outcome in served.items():
            self.tally[policy, "misses" if outcome is None else "hits"] += 1
            self.tally[policy, "stale"] += outcome not in (None, self.truth[text])


async def replay(settings: Settings, texts: list[str], rate: float, seconds: int) -> Tally:
    dice = random.Random(0)
    popularity = [1 / rank for rank in range(1, len(texts) + 1)]
    searches = dice.choices(dice.sample(texts, len(texts)), popularity, k=seconds * SEARCHES_A_SECOND)
    with psycopg.connect(settings.database_url, autocommit=True) as sql:
        ids = [entity for (entity,) in sql.execute("SELECT id FROM kb_entity ORDER BY id")]
        drafts = dice.sample(ids, round(rate * seconds))
        sql.execute(SET_STATUS, ["draft", drafts])
        async with KnowledgeBase(settings.model_copy(update={"retrieval_cache_enabled": False})) as kb:
            run = Replay(kb, settings)
            for number, text in enumerate(searches, 1):
                run.now = number / SEARCHES_A_SECOND
                if number % round(SEARCHES_A_SECOND / rate) == 0:
                    sql.execute(SET_STATUS, ["published", [drafts.pop()]])
                    await kb.listener.acatch_up()
                    run.truth.clear()
                await run.search(text)
    return run.tally


def plot(tallies: dict[float, Tally], total: int, path: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pgfresh", "font.family": "sans-serif"})
    figure, panels = pyplot.subplots(1, 2, figsize=(8.5, 3.2), layout="constrained")
    for panel, measure, title, scale, label in (
        (panels[0], "hits", "Hit rate", 100 / total, "{:.0f}%"),
        (panels[1], "stale", f"Stale answers in {total:,} searches", 1, "{:.0f}"),
    ):
        for offset, (policy, colour) in enumerate(zip(POLICIES, COLOURS, strict=True)):
            places = [group + (offset - 1) * 0.28 for group in range(len(tallies))]
            heights = [tally[policy, measure] * scale for tally in tallies.values()]
            panel.bar_label(
                panel.bar(places, heights, 0.26, label=policy, color=colour), fmt=label, fontsize=8
            )
        panel.set_xticks(range(len(tallies)), [f"{rate:g}" for rate in tallies])
        panel.set(title=title, xlabel="Publishes a second", yticks=[])
        panel.margins(y=0.12)
        panel.spines[["top", "right", "left"]].set_visible(False)
    panels[1].legend(frameon=False, loc="upper left")
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main() -> int:
    parser = corpus.parser(__doc__)
    parser.add_argument("--seconds", type=int, default=90, help="of replayed time for each rate")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/benchmarks/replay.svg")
    arguments = parser.parse_args()
    texts = list(dict.fromkeys(corpus.queries(arguments.folder).values()))
    total, tallies = arguments.seconds * SEARCHES_A_SECOND, {}
    with corpus.ingested(arguments) as settings:
        report = Report(
            f"{total:,} searches on {arguments.folder.name}, for each rate", settings.database_url
        )
        for rate in RATES:
            tally = tallies[rate] = asyncio.run(replay(settings, texts, rate, arguments.seconds))
            report.section(f"{rate:g} publishes a second")
            for policy in POLICIES:
                report.figure(
                    policy, f"{tally[policy, 'hits'] / total:.1%} hits, {tally[policy, 'stale']} stale"
                )
            report.target(
                "Stale answers", str(tally[SELECTIVE, "stale"]), "0", met=not tally[SELECTIVE, "stale"]
            )
            if rate == 1:
                ratio = tally[SELECTIVE, "misses"] / tally[DROP_EVERYTHING, "misses"]
                report.target(
                    "Misses, against drop-everything's", f"{ratio:.2f}", "<= 1/3", met=ratio <= 1 / 3
                )
    plot(tallies, total, arguments.chart)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())

"""One ingest: reads sources in batches, skips what is unchanged, and replaces the rest."""

import asyncio
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeGuard
from uuid import UUID

from sqlalchemy.ext.asyncio import AsyncEngine

from retrieval.ingest.document import MAX_KEY, Problem
from retrieval.ingest.preparing import Preparer, passages_of
from retrieval.ingest.readers import Found, Note, Omission, Skipped, UnparsedDocument
from retrieval.ingest.readers.formats import INSTALL_EXTRA
from retrieval.ingest.report import IngestReport
from retrieval.ingest.sources import IngestSource, owner
from retrieval.ingest.survey import Survey
from retrieval.models.protocols import ModelError
from retrieval.repo import documents, entities, statistics
from retrieval.repo.documents import Draft, Stored
from retrieval.repo.engine import transaction

MAX_PROBLEMS = 1000
# Of one file's problems that have the same remedy. The rest are only counted.
MAX_ALIKE = 5


@dataclass(kw_only=True)
class Ingest:
    engine: AsyncEngine
    preparer: Preparer
    prefix: str
    publish: bool
    prune: bool
    allow_empty: bool
    dry_run: bool
    report: IngestReport = field(default_factory=IngestReport)
    _seen: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    _alike: Counter[tuple[str, str]] = field(default_factory=Counter)
    _lacking_extra: set[str] = field(default_factory=set)
    _planned_vectors: set[UUID] = field(default_factory=set)

    async def run(self, sources: Sequence[IngestSource]) -> IngestReport:
        for source in sources:
            survey = Survey()
            async for batch in source.batches():
                survey.add(batch)
                await self._batch(source.name, [item for item in batch if self._accept(item)])
            if self.prune:
                await self._prune(source.name, survey)
            elif not survey.has_documents and not self.report.failed:
                self.report.notes.append(f"{source.name} holds no documents of a kind that can be read.")
        await self._finish()
        return self.report

    def _accept(self, item: Found) -> TypeGuard[UnparsedDocument]:
        if not isinstance(item, UnparsedDocument):
            self._report(item)
            return False
        key = self.prefix + item.key
        if key in self._seen:
            file, line = self._seen[key]
            first = file if line is None else f"{file}:{line}"
            self._refuse(item, f"The key {key!r} was already used by {first}; rename one, or use --prefix.")
        elif len(key) > MAX_KEY:
            self._refuse(item, f"With its prefix, the key is over {MAX_KEY} characters; shorten one of them.")
        else:
            self._seen[key] = item.file, item.line
            return True
        return False

    def _report(self, item: Problem | Note | Omission | Skipped) -> None:
        """A document that could not be read this time is marked as seen, so that pruning spares it."""
        match item:
            case Problem():
                if item.key:
                    self._seen.setdefault(self.prefix + item.key, (item.file, item.line))
                self._fail(item)
            case Skipped():
                self.report.skipped[item.suffix] += 1
                if item.needs_extra:
                    self._seen.setdefault(self.prefix + item.key, (item.key, None))
                    self._lacking_extra.add(item.suffix)
            case Omission():
                self.report.partly_read.append(Problem(item.file, None, item.message))
            case Note() if len(self.report.notes) < MAX_PROBLEMS:
                self.report.notes.append(str(item))

    async def _batch(self, source: str, entries: Sequence[UnparsedDocument]) -> None:
        if len(entries) == 1 and await self._is_stored_deeper(source, entries[0]):
            return
        by_key = {self.prefix + entry.key: entry for entry in entries}
        async with transaction(self.engine) as connection:
            stored = await documents.look_up(connection, by_key)
        ours = [key for key, entry in by_key.items() if self._may_write(source, entry, stored.get(key))]
        due = [
            key for key in ours if key not in stored or not self.preparer.is_current(by_key[key], stored[key])
        ]
        current = set(ours).difference(due)
        self.report.unchanged += len(current)

        parsed = []
        for result in await asyncio.to_thread(lambda: [self.preparer.parse(by_key[key]) for key in due]):
            if isinstance(result, Problem):
                self._fail(result)
            else:
                parsed.append(result)
        drafts = [draft for _, draft in parsed]
        omissions = {key: stored[key].omissions for key in current} | {d.key: d.omissions for d in drafts}
        for key, entry in by_key.items():
            for message in omissions.get(key) or ():
                self.report.partly_read.append(Problem(entry.file, None, message, entry.key))
        unpublished = [key for key in current if self.publish and stored[key].status == "draft"]
        adopted = [
            k for k in ours if k in stored and stored[k].source != owner(source, stored[k].source, by_key[k])
        ]
        if self.dry_run:
            await self._plan(drafts, stored, unpublished)
        elif drafts or unpublished or adopted:
            if parsed:
                await self.preparer.derive(parsed)
            await self._write(source, drafts, by_key, unpublished, adopted)

    def _may_write(self, source: str, entry: UnparsedDocument, stored: Stored | None) -> bool:
        if stored is None or owner(source, stored.source, entry):
            return True
        key, holder = self.prefix + entry.key, stored.source or "a document that was written in SQL"
        self._seen.pop(key, None)  # its own source may still write or prune it
        moved = " If this file moved, prune that source first; if all of it did, name it with --source."
        self._refuse(
            entry,
            f"The key {key!r} belongs to {holder}. Use --prefix to keep the two apart."
            + (moved if stored.source else ""),
        )
        return False

    async def _is_stored_deeper(self, source: str, entry: UnparsedDocument) -> bool:
        """Whether a file that is named alone came in with a folder above its own, under a longer key."""
        path = Path(source)
        if entry.key != path.name or not path.is_absolute():
            return False
        folders = {self.prefix + path.relative_to(top).as_posix(): str(top) for top in path.parents[1:]}
        async with transaction(self.engine) as connection:
            stored = await documents.look_up(connection, folders)
        key = next((key for key, row in stored.items() if row.source == folders[key]), None)
        if key is not None:
            self._refuse(
                entry, f"It is stored as {key!r}. Ingest {folders[key]}, which skips what is unchanged."
            )
        return key is not None

    async def _write(
        self,
        source: str,
        drafts: Sequence[Draft],
        entries: dict[str, UnparsedDocument],
        unpublished: list[str],
        adopted: list[str],
    ) -> None:
        async with transaction(self.engine) as connection:
            # Again, under the lock: another ingest may have written these meanwhile.
            keys = [*unpublished, *adopted, *(draft.key for draft in drafts)]
            stored = await documents.look_up(connection, keys, lock=True)
            if adopted:
                await entities.set_source(connection, adopted, source)
            drafts = [d for d in drafts if self._may_write(source, entries[d.key], stored.get(d.key))]
            added = await documents.add(connection, [d for d in drafts if d.key not in stored], source)
            ids = {key: row.id for key, row in stored.items()} | added
            differed = await documents.replace(connection, {ids[d.key]: d for d in drafts if d.key in ids})
            if self.publish:
                keys = [*unpublished, *(draft.key for draft in drafts if draft.key in ids)]
                self.report.published += await entities.set_status(
                    connection, keys, "published", was=["draft"]
                )
        for draft in drafts:
            if draft.key not in ids:
                self._refuse(entries[draft.key], "Another writer took this key just now; run this again.")
            elif draft.key in added:
                self.report.added += 1
            elif ids[draft.key] in differed:
                self.report.changed += 1
            else:
                self.report.unchanged += 1

    async def _plan(self, drafts: Sequence[Draft], stored: dict[str, Stored], unpublished: list[str]) -> None:
        report = self.report
        async with transaction(self.engine) as connection:
            differing = await documents.differing(
                connection, {stored[d.key].id: d for d in drafts if d.key in stored}
            )
        for draft in drafts:
            known = stored.get(draft.key)
            if known is None:
                report.added += 1
                report.plan.append(("add", draft.key))
            elif known.id in differing or self.preparer.needs_summaries(known):
                report.changed += 1
                report.plan.append(("change", draft.key))
            else:
                report.unchanged += 1
            if self.publish and (known is None or known.status == "draft"):
                unpublished.append(draft.key)
        report.plan += [("publish", key) for key in sorted(unpublished)]
        report.published += len(unpublished)
        if self.preparer.embedding:
            self._planned_vectors |= await self.preparer.embedding.missing(passages_of(drafts))

    async def _prune(self, source: str, survey: Survey) -> None:
        async with transaction(self.engine) as connection:
            gone = [key async for key in entities.keys_from(connection, source) if key not in self._seen]
            if gone and (doubt := survey.doubt(gone, allow_empty=self.allow_empty)):
                self.report.errors.append(
                    f"Nothing was pruned from {source}, though {len(gone)} of its documents were not found: "
                    + doubt
                )
            elif self.dry_run:
                self._note_other_prefixes(source, gone)
                self.report.removed += len(gone)
                self.report.plan += [("remove", key) for key in gone]
            elif gone:
                self._note_other_prefixes(source, gone)
                self.report.removed += await entities.remove(connection, gone)

    def _note_other_prefixes(self, source: str, gone: Sequence[str]) -> None:
        if others := [key for key in gone if not key.startswith(self.prefix)]:
            self.report.notes.append(
                f"Of the documents pruned, {len(others):,} lay outside the prefix {self.prefix!r}, such as "
                f"{others[0]!r}: pruning covers the whole source {source!r}. To keep prefixes apart, give "
                "each its own --source."
            )

    async def _finish(self) -> None:
        preparer, report = self.preparer, self.report
        if self._lacking_extra:
            suffixes = ", ".join(sorted(self._lacking_extra))
            report.notes.append(f"Reading {suffixes} files needs an extra; run: {INSTALL_EXTRA}")
        embedding, planned = preparer.embedding, self._planned_vectors
        if embedding and self.dry_run:
            report.embedded = len(planned) + await embedding.count_pending(besides=planned)
        elif embedding:
            try:
                if not preparer.model_error:
                    await embedding.catch_up()  # documents that an earlier run stored without vectors
            except ModelError as error:
                preparer.model_error = error
            report.embedded = embedding.embedded
            report.notes += filter(None, [await embedding.index()])
        if not self.dry_run:
            await statistics.refresh_if_due(self.engine)
        if preparer.model_error:
            report.errors.append(
                f"Until this is run again, some passages are found by words only. {preparer.model_error}"
            )
        if summarizer := preparer.summarizer:
            report.summary_misses, report.summarized = summarizer.misses, summarizer.misses.total()
            if summarizer.error:
                report.errors.append(
                    f"Until this is run again, some summaries are missing. {summarizer.error}"
                )

    def _refuse(self, entry: UnparsedDocument, message: str) -> None:
        self._fail(Problem(entry.file, entry.line, message, entry.key))

    def _fail(self, problem: Problem) -> None:
        self.report.failed += 1
        kind = problem.file, re.split(r"; |\. ", problem.message)[-1]
        if len(self.report.problems) < MAX_PROBLEMS and self._alike[kind] < MAX_ALIKE:
            self._alike[kind] += 1
            self.report.problems.append(problem)

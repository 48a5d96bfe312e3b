"""One request for one view: finds its key, and gives a stored page or has the view render one."""

import logging
import time
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

from db_triggers.freshness.generations import tick
from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.guard import Guard
from pgfresh.connections.handles import describe
from pgfresh.connections.usage import Usage
from pgfresh.core import hit, journal
from pgfresh.core.audits import due_if_served
from pgfresh.core.calls import Call
from pgfresh.core.given import Name
from pgfresh.core.loads import Load, Varied
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.core.store import Entry
from pgfresh.functions.recheck import recheck
from pgfresh.pages import libraries, readers
from pgfresh.pages.cache import PageCache
from pgfresh.pages.contents import digest
from pgfresh.pages.inputs import Inputs
from pgfresh.pages.page import DENIED, HIT, Page, cache_status
from pgfresh.pages.proof import Render, Verdict
from pgfresh.pages.views import View
from pgfresh.pages.watching import KEPT

R = TypeVar("R")

logger = logging.getLogger("pgfresh")

_UNPROVEN = Refusal("it has yet to give the same page twice", label="unproven", passing=True)
_AUDITED = Refusal("it was rendered for the audit", label="unproven", passing=True)
_NO_STATEMENT = Refusal(
    "it runs no statement that pgfresh follows, so nothing would show that its page is out of date",
    "If it reads PostgreSQL through SQLAlchemy, attach the engine.",
    "no-statement",
)
_STRAYED = Refusal(
    "a thread outside any request read the database while it ran, and may have worked for it",
    "Run the view's own threads with contextvars.copy_context(), and other threads in pgfresh.fresh().",
    "thread",
    passing=True,
)
_DIFFERS = Refusal(
    "it gave two different pages for the same request and the same rows",
    "Look for a nonce, a request id, a random pick, the clock, a global or another service.",
    "differs",
)
_WRONG = Refusal(
    "the audit found a cached page that differs from what the view makes now", _DIFFERS.remedy, "audit", True
)
_UNSENT = Refusal("it leaves unsaved changes in a SQLAlchemy session", label="transaction")
_WOULD_HIT = "pgfresh; fwd=bypass; detail=would-hit"
_STORED = object()


class Exchange(Protocol[R]):
    """What a framework does for one request. `R` is its kind of response."""

    def prepare(self) -> Hashable:
        """Describes the request's attributes and lazy objects to `Inputs`, and returns its URL."""

    def arguments(self) -> object:
        """Those that the view will be called with."""

    def header(self, name: str) -> Name:
        """The input that stands for a header, whose name is in lower case."""

    async def render(self) -> R:
        """Runs the view, and whatever turns its result into bytes."""

    def capture(self, response: R) -> Page:
        """Raises `RefusedError` if a hit could not do all that the view has done."""

    def replay(self, page: Page) -> R: ...


async def serve(view: View, inputs: Inputs, exchange: Exchange[R], waiter: Waiter) -> tuple[R, str]:
    """The response, and its Cache-Status. Call `Inputs.start` first."""
    view.calls += 1
    try:
        return await _Serving(view, inputs, exchange, waiter).run()
    finally:
        inputs.finish()
        if inputs.caches and view.cache not in inputs.caches:
            view.cache = next(iter(inputs.caches))


def _note_uncached(view: View) -> journal.Event | None:
    """Ahead of the view's own queries. The reason may be known only after them."""
    return observed.note(view.tally, "uncached") if (observed := journal.current()) else None


class _Serving(Generic[R]):
    _pages: PageCache
    _usage: Usage
    _guard: Guard
    _response: R

    def __init__(self, view: View, inputs: Inputs, exchange: Exchange[R], waiter: Waiter) -> None:
        self._view = view
        self._inputs = inputs
        self._exchange = exchange
        self._waiter = waiter
        self._url: Hashable = None
        self._root: dict[Name, object] = {}
        self._node = b""
        """A digest of the URL and of all inputs that were asked ahead of the view."""
        self._path: list[bytes] = []
        """The same after each of them, under which the cache notes what to ask next."""
        self._asked: set[Name] = set()
        self._load: Load | None = None
        """Set once the view has run."""
        self._render: Render | None = None
        self._started, self._seconds = time.perf_counter(), 0.0  # the request's, and how long the view took

    async def run(self) -> tuple[R, str]:
        view, inputs = self._view, self._inputs
        pages = view.cache or next(iter(inputs.caches), None)
        if not isinstance(pages, PageCache):
            inputs.refuse(_UNPROVEN)
            event = _note_uncached(view)
            response = await self._exchange.render()
            return self._uncached(response, _UNPROVEN if inputs.caches else _NO_STATEMENT, event)
        self._pages, self._usage = pages, pages.usage(view, varies=bool(inputs.options.vary))
        try:
            was_stored = self._find_key()
        except RefusedError as error:
            pages.store.count_miss(bypassed=error.refusal.label)
            return await self._run_uncached(error.refusal)

        is_shadowed, connection = pages.is_shadowed, next(iter(inputs.contents.connections), None)
        page = (
            None
            if is_shadowed
            else await pages.quick_hit(self._usage.quick_key(self._node, connection), self._waiter)
        )
        if page is None:
            call = self._call(self._node)
            call.revalidate, call.joins = self._recheck, was_stored  # nobody waits for what may be a poll
            if is_shadowed:
                call.joins, call.due = False, due_if_served(hit.current().due(pages.feed))
            page = await pages.memo.fetch(call)
        if self._load:
            return self._rendered(self._load)
        if not inputs.may_see(page):
            return await self._run_uncached(DENIED)
        view.hits += 1
        pages.reward(page, self._path)
        if is_shadowed or (pages.queries.share and pages.queries.is_due()):
            return await self._audit(page)
        inputs.attributes.leave(page.left)
        inputs.page = page
        return self._exchange.replay(page), HIT

    async def _run_uncached(self, refusal: Refusal) -> tuple[R, str]:
        self._inputs.refuse(refusal)  # which also ends the watching
        event = _note_uncached(self._view)
        return self._uncached(await self._exchange.render(), refusal, event)

    def _uncached(self, response: R, refusal: Refusal, event: journal.Event | None) -> tuple[R, str]:
        if event:
            event.reason = journal.explained(refusal)
        self._view.tally.count_refusal(refusal)
        self._view.note_obstacle(refusal)
        return response, cache_status(refusal)

    def _rendered(self, load: Load) -> tuple[R, str]:
        if load.entry:
            self._pages.note(self._node, _STORED)
            self._pages.trim()
            self._view.note_stored()
            return self._response, cache_status(None)
        self._view.note_obstacle(refusal := load.refusal or _UNPROVEN)
        return self._response, cache_status(refusal)

    def _call(self, key: Hashable) -> Call[Page | None]:
        view, varies = self._view, self._usage.varies
        self._guard = Guard(self._usage, next(iter(self._inputs.contents.connections), None), self._waiter)
        return Call(
            key,
            self._run_view,
            self._waiter,
            self._guard,
            is_page=True,
            varies=varies,
            pace=view.pace,
            tally=view.tally,
        )

    # The key

    def _find_key(self) -> bool:
        """Asks for each input that the view read after the same answers. Says if a page was stored."""
        view, inputs, pages = self._view, self._inputs, self._pages
        if refusal := view.barred_by() or inputs.refusal:
            raise RefusedError(refusal)
        self._url = view.epoch, self._exchange.prepare()
        arguments = inputs.contents.of(self._exchange.arguments(), "one of its arguments")
        self._root = inputs.root(pages.noise, (self._url, arguments)) | {Name("arguments", None): arguments}
        if vary := inputs.options.vary:
            self._root[Name("vary", None)] = inputs.ask(Name("vary", vary))
        self._node = digest(self._url, [(*name[:2], part) for name, part in self._root.items()])
        self._asked = set(inputs.answers)
        while isinstance(name := pages.recall(self._node), Name) and not inputs.refusal:
            self._path.append(self._node)
            self._node = digest(self._node, name[:2], inputs.ask(name))
            self._asked.add(name)
        if inputs.refusal:
            raise RefusedError(inputs.refusal)
        self._path.append(self._node)
        return name is _STORED

    def _extend_key(self) -> bytes:
        """Records the inputs that nobody knew of, for the next request to be asked."""
        node = self._node
        for name, answer in list(self._inputs.answers.items()):
            if name not in self._asked:
                self._pages.note(node, name)
                node = digest(node, name[:2], answer)
        return node

    # A miss

    async def _recheck(self, entry: Entry[Page | None], load: Load) -> bool:
        return await recheck(self._pages.store, self._guard, self._waiter, entry, load)

    async def _run_view(self, load: Load) -> Page | None:
        inputs, pages, began = self._inputs, self._pages, time.time()
        self._load, load.name = load, self._view.name
        if load.refusal:  # as when the listener is down
            inputs.refuse(load.refusal)
            self._response = await self._exchange.render()
            return None
        load.expire_by(pages.store.clock() + inputs.options.ttl)
        libraries.hook_imported()
        inputs.watch_namespaces()
        rendering = time.perf_counter()
        self._response = await self._exchange.render()
        self._seconds = time.perf_counter() - rendering - load.overhead
        try:
            page = self._capture(load)
        except RefusedError as error:
            # For the audit, these two are accidents, which say nothing of the stored page.
            self._render = (
                None if error.refusal.label in ("inputs", "thread") else Render.of(None, load, began)
            )
            load.refusal = None  # a write, say, is then the lesser reason
            load.refuse(error.refusal)
            return None
        inputs.page, page.proof = page, Render.of(page, load, began)
        self._render, node = page.proof, self._extend_key()
        if load.steps:
            pages.times.settle((node, self._guard.state), load, began)
        page.proof.expires = load.expires
        if load.is_audit:
            load.refuse(_AUDITED)
        else:
            self._prove(page.proof, node, load)
        return page

    def _capture(self, load: Load) -> Page:
        inputs, exchange = self._inputs, self._exchange
        if inputs.refusal:
            raise RefusedError(inputs.refusal)
        page = exchange.capture(self._response)
        if any(describe(each).unsent for each in inputs.contents.connections):
            raise RefusedError(_UNSENT)
        inputs.settle_cookies()
        page.require_storable()
        page.left, page.checked = inputs.attributes.left_behind(), inputs.checked
        for header in page.varies_on():
            inputs.ask(exchange.header(header))
        for each in list(load.inputs):
            if isinstance(each, Varied):
                inputs.ask(Name("vary", each.vary))
        if not (load.spoiled or load.has_read()):
            inputs.refuse(_NO_STATEMENT)
        if hit.has_strayed(load.began):
            inputs.refuse(_STRAYED)
        if refusal := inputs.refusal or self._view.barred_by(page.template):
            raise RefusedError(refusal)
        return page

    def _prove(self, render: Render, node: bytes, load: Load) -> None:
        """Refuses the load, unless the last render with this key gave the same page."""
        key = node, hash(self._guard.state)
        earlier: Render | None = self._pages.recall(key)
        verdict = render.compare(earlier) if earlier else Verdict.UNKNOWN
        is_too_soon = earlier is not None and verdict is Verdict.SAME and render.is_too_soon_after(earlier)
        if not is_too_soon:  # keeping the earlier render lets a busy page reach the next second
            self._pages.note(key, render)
        if earlier and verdict is Verdict.DIFFERENT and self._pages.store.clock() < earlier.expires:
            self._view.bar(_DIFFERS, render.template if render.template == earlier.template else None)
            load.refuse(_DIFFERS)
        elif verdict is not Verdict.SAME or is_too_soon or node != self._node:
            load.is_nearly_stored = not load.spoiled and node == self._node
            load.refuse(_UNPROVEN if earlier else self._why_new())

    def _why_new(self) -> Refusal:
        """Compares the key with that of the last render for this URL."""
        parts = {name: hash(repr(part)) for name, part in (self._root | self._inputs.answers).items()}
        last = self._pages.recall(key := digest(self._url))
        self._pages.note(key, parts)
        differing = [name for name, part in parts.items() if last and last.get(name, part) != part]
        if not differing:
            return _UNPROVEN
        causes: dict[str, None] = {}
        for name in differing:
            by = (name.reader or self._inputs.readers.get(name, "")).removeprefix(KEPT)
            causes[readers.describe(name) + (f" (read by {by})" if by else "")] = None
        return Refusal(
            f"visitors share a page only if they agree on {', '.join(list(causes)[:4])}",
            "If the reader does not affect the response, name it in exempt= (PAGE_EXEMPT in Django).",
            "unshared",
            passing=True,
        )

    # The audit

    async def _audit(self, page: Page) -> tuple[R, str]:
        """Renders the page after all, and gives what the view made."""
        pages, view, is_wrong = self._pages, self._view, None
        event = (observed := journal.current()) and observed.last_hit(view.tally)
        call, began = self._call(object()), time.perf_counter()
        call.tally, call.is_audit = None, True
        try:
            await pages.memo.fetch(call)
            verdict = self._render.compare(page.proof) if self._render else Verdict.UNKNOWN
            is_wrong = None if verdict is Verdict.UNKNOWN else verdict is Verdict.DIFFERENT
        finally:
            pages.auditor.count(is_wrong=is_wrong)
        if event:
            journal.tell_verdict(event, is_wrong, time.perf_counter() - began)
        if is_wrong:
            logger.error("The audit found a cached page that %s would no longer make.", view.name)
            view.epoch = tick()
            view.note_obstacle(_WRONG)
        if not pages.is_shadowed:
            return self._response, HIT if is_wrong is False else "pgfresh; fwd=stale"
        pages.auditor.count_saving(None, ran=self._seconds, looked_up=began - self._started)
        return self._response, _WOULD_HIT

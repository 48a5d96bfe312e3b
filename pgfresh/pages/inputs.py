"""Everything in one request that its view could have seen.

What code reads *before* the view may have been left anywhere, such as in a thread-local, so it is always
part of the key. What the *view* reads is known only once it has run. So each render records the names of its
inputs, and the next request is asked for those before it looks for a page.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pgfresh.connections.guard import notice_engines
from pgfresh.core import hit
from pgfresh.core.blocks import fresh
from pgfresh.core.given import Given, Name
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.interruptions import raise_if_signalled
from pgfresh.pages import readers, watching
from pgfresh.pages.attributes import Attributes, Noise, context_variables, matching
from pgfresh.pages.contents import Contents
from pgfresh.pages.page import Page, etag_after_middleware
from pgfresh.pages.views import PageOptions, View
from pgfresh.pages.watching import ALL
from pgfresh.values.kinds import is_immutable

MAX_INPUTS = 1000

_TOO_MANY = Refusal(f"it reads more than {MAX_INPUTS:,} things from the request", label="inputs")
_CHANGED = Refusal(
    "the time that it shows, or an entry of Django's cache, changed as it ran", label="inputs", passing=True
)
_WRITES = Refusal("it changes the request's environ or cookies", label="effect")
_REPLACED = Refusal(
    "middleware has replaced the request's headers, cookies, environ or scope, which hides what is read",
    "Have the middleware change them in place.",
    "replaced",
)
CREDENTIALS = Refusal(
    "it checks credentials itself, and those expire by the clock",
    "Check them in middleware, a dependency or an authentication class, which run at each hit.",
    "credentials",
)


class Inputs(Given):
    def __init__(self) -> None:
        super().__init__()
        self.phase: Literal["before", "view", "after"] = "before"
        self.options = PageOptions()
        self.contents = Contents()
        self.answers: dict[Name, object] = {}
        """The view's inputs, in the order in which they were asked."""
        self.readers: dict[Name, str] = {}
        self.sources: dict[str, Callable[[Any], object]] = {"vary": lambda vary: vary(), "file": _modified}
        """For each kind of input, gives its value."""
        self.attributes = Attributes()
        self.view: View | None = None
        self.page: Page | None = None
        self.body: bytes | None = None
        """That of `page`, as this visitor got it."""
        self.checked: list[Any] = []
        """As `Page.checked`."""
        self.allows: Callable[[Any], bool] = lambda _: False
        """Whether the visitor may see an object."""
        self._holds_cookies = False
        self._endings: list[Callable[[], object]] = []

    # Reads

    def watch(self, kind: str, mapping: dict[Any, Any], own: tuple[str, ...] = ()) -> Any:
        """For the environ or the cookies. Keys that start with `own` hold the server's objects, or text."""

        def source(key: Hashable) -> object:
            if key is ALL:
                return [(name, source(name)) for name in list(mapping)]
            if key not in mapping:
                return None
            value = dict.__getitem__(mapping, key)  # all of a cookie's values, where it has several
            if type(value) is str:
                return value
            return None if str(key).startswith(own) and not is_immutable(value) else [value]

        self.sources[kind] = source
        return watching.watched(mapping, partial(self.read, kind), self.written)

    def read(self, kind: str, key: Hashable) -> None:
        """Some code is about to read a header, a cookie or the like."""
        if self.phase == "after" or self.refusal:
            return
        self._holds_cookies &= kind != "cookie"
        name, by = Name(kind, key), watching.reader()
        if readers.is_exempt(by, self.options.exempt, in_view=self.phase == "view"):
            return
        if not self.is_collecting:
            self.readers.setdefault(name, by)
            if _shows_credentials(name, self.ask(name)):
                self.refuse(CREDENTIALS)
        elif (name := Name(kind, key, by)) not in self.parts:
            self.parts[name] = self._content(name, self.sources[kind](key))

    def hand_out_cookies(self) -> None:
        """A serialiser in C can read them unseen. So a view that takes them and asks for none reads all."""
        if self.phase == "view" and not self.is_collecting:
            self.settle_cookies()
            self._holds_cookies = not readers.is_exempt(watching.reader(), self.options.exempt, in_view=True)

    def settle_cookies(self) -> None:
        if self._holds_cookies:
            self._holds_cookies = False
            self.ask(Name("cookie", ALL))

    def got(self, name: Name, value: object) -> None:
        """Some code has been given the value of an input that may differ each time that it is asked."""
        if self.is_collecting:
            if not readers.is_exempt(by := watching.reader(), self.options.exempt, in_view=False):
                name = name._replace(reader=by)
                self.parts[name] = value if self.parts.get(name) is None else self.parts[name]
        elif self.phase == "view" and self.answers.setdefault(name, (value, ())) != (value, ()):
            self.refuse(_CHANGED)

    def note(self, what: str, value: object) -> None:
        """For something that counts whoever reads it."""
        name = Name(f"lazy {what}", None)
        self.parts[name] = self._content(name, value)

    def defer(self, key: str, evaluate: Callable[[], object], holder: object = None) -> Callable[[], object]:
        """For something lazy, such as `request.user`. Returns what is to be called in place of `evaluate`.

        Its `holder` counts for nothing until then, as each template is handed it, used or not.
        """
        name = Name(f"lazy {key}", None)
        self.attributes.deferred |= {id(holder)} - {id(None)}
        result: list[object] = []

        def once() -> object:
            if not result:
                result.append(evaluate())
            return result[0]

        self.sources[name.kind] = lambda _: once()

        def use() -> object:
            if self.phase == "view" and not self.is_collecting and name not in self.answers:
                self.ask(name, raises=True)
            elif self.phase == "view" and self.is_collecting:  # another lazy object needs it
                self.note(key, once())
            return once()

        return use

    def ask(self, name: Name, *, raises: bool = False) -> object:
        """Its value, and whatever else the request was given to find that. It is no part of any trace."""
        if name in self.answers:
            return self.answers[name]
        if len(self.answers) >= MAX_INPUTS:
            self.refuse(_TOO_MANY)
        earlier, outer = (self.parts, self.is_collecting), hit.current()
        self.parts, self.is_collecting = {}, True
        token = hit.context.set(replace(outer, load=None)) if outer.load else None
        try:
            source, is_lazy = self.sources.get(name.kind), name.kind.startswith("lazy")
            left = self.attributes.changed() if is_lazy and outer.load else {}
            content = self._content(name, source(name.key) if source else self.attributes.askable.get(name))
            if is_lazy:
                self.parts |= dict.fromkeys(self.attributes.adopt(left))
            beside = () if name.kind == "cache" else tuple(self.parts.items())
            self.answers[name] = answer = content, beside
        except Exception as error:  # the view will meet it too, if it makes that read
            raise_if_signalled(error)
            self.refuse(Refusal(f"reading {readers.describe(name)} raised an error", None, "inputs", True))
            if raises:
                raise
            return None
        finally:
            self.parts, self.is_collecting = earlier
            if token:
                hit.context.reset(token)
        return answer

    def _content(self, name: Name, value: object) -> object:
        if value is None or type(value) is str or name.kind == "cache":
            return value
        try:
            return self.contents.of(value, readers.describe(name))
        except RefusedError as error:
            self.refuse(error.refusal)
            return None

    def written(self) -> None:
        if self.phase == "view" and not self.is_collecting:
            by = watching.reader()
            if not readers.is_exempt(by, self.options.exempt, in_view=True):
                self.refuse(_WRITES)

    # The view

    def start(self, view: View, options: PageOptions) -> None:
        self.phase, self.view, self.options = "view", view, options
        self.contents, self.is_collecting = Contents(options.by_content), False

    def root(self, noise: Noise, request: object) -> dict[Name, object]:
        """The inputs that count whether or not the view reads them. `request` has the URL and arguments."""
        exempt = self.options.exempt
        parts = {n: part for n, part in self.parts.items() if not readers.is_within(n.reader or "", exempt)}
        parts[Name("names", None)] = tuple(self.sources)
        is_noise = noise.judge(hash((request, *parts.values())))
        variables = context_variables(Contents(self.options.by_content), is_noise)
        return parts | variables | self.attributes.counted(self.contents, is_noise)

    def may_see(self, page: Page) -> bool:
        return all(self.allows(copy(kept) if copy else kept) for kept, copy in page.checked)

    def watch_namespaces(self) -> None:
        """Call this before a render. A hit has no need of it."""
        self.attributes.before_render()
        for label, namespace in self.attributes.namespaces.items():
            if namespace.subject is not None:
                self.watch_attributes(namespace.subject, partial(self.read_attribute, label))

    def watch_attributes(
        self, subject: object, read: watching.Note, write: watching.Note | None = None
    ) -> None:
        self.on_close(watching.watch_attributes(subject, read, write))

    def on_close(self, ending: Callable[[], object]) -> None:
        self._endings.append(ending)

    def read_attribute(self, label: str, key: Hashable) -> None:
        if key in ("COOKIES", "cookies") and label == "request":
            self.hand_out_cookies()
        is_after = self.phase == "after"
        names = matching(self.attributes.memos if is_after else self.attributes.askable, label, key)
        if self.is_collecting or not names:
            return
        by = watching.reader()
        for name in () if readers.is_exempt(by, self.options.exempt, in_view=True) else names:
            if is_after:
                self.bar(f"{readers.describe(name)}, which the view leaves behind")
            else:
                self.readers.setdefault(name, by)
                self.ask(name)

    def bar(self, what: str) -> bool:
        """Code above the view uses something that a hit would not have. Says whether that code counts."""
        by = watching.reader()
        if self.view is None or readers.is_exempt(by, self.options.exempt, in_view=True):
            return False
        remedy = "If that leaves the response as it is, name it in exempt= (PAGE_EXEMPT in Django)."
        if not self.view.barred_by():
            self.view.bar(Refusal(f"{by.removeprefix(watching.KEPT)} uses {what}", remedy, "effect"))
        return True

    def etag(self, sent: bytes, encoding: str | None, secret: str = "") -> str | None:
        """For the body that is sent, after all middleware."""
        if self.page is None or self.body is None:
            return None
        return etag_after_middleware(self.page.etag(secret), self.body, sent, encoding)

    def finish(self) -> None:
        """The view has returned, or will not be cached."""
        self.phase, self.is_collecting = "after", False

    def close(self) -> None:
        self.finish()
        while self._endings:
            self._endings.pop()()


def require_own(*pairs: tuple[object, object]) -> None:
    """Each pair is something that the request has now, and the watched object that it was given."""
    if any(present is not ours for present, ours in pairs):
        raise RefusedError(_REPLACED)


def _shows_credentials(name: Name, answer: Any) -> bool:
    if name.key is ALL or name.key == "headers":
        return name.kind != "cookie" and "authorization'" in repr(answer).lower()
    return str(name.key).lower() in ("authorization", "http_authorization") and bool(answer and answer[0])


def _modified(path: str) -> int:
    return Path(path).stat().st_mtime_ns


@contextmanager
def recording(inputs: Inputs) -> Iterator[hit.Unit]:
    """Makes a request one unit of work, whose reads are noted."""
    notice_engines()
    with fresh():
        unit = hit.current().unit
        assert unit
        unit.given = inputs
        try:
            yield unit
        finally:
            inputs.close()


def current_inputs() -> Inputs | None:
    given = hit.given()
    return given if isinstance(given, Inputs) else None


def rendering() -> Inputs | None:
    """Those of the caller's request, if the caller is its view and the page may yet be stored."""
    inputs = current_inputs()
    return (
        inputs if inputs and inputs.phase == "view" and not (inputs.is_collecting or inputs.refusal) else None
    )


def refuse_render(refusal: Refusal) -> None:
    if inputs := rendering():
        inputs.refuse(refusal)

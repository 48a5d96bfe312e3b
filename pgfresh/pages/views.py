"""What is known of one view in this process, and the options that it is cached with. No I/O."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from db_triggers.errors import InputError
from db_triggers.freshness.generations import tick
from db_triggers.threads import system_clock
from pgfresh.core.patience import Pace
from pgfresh.core.refusals import Refusal
from pgfresh.core.reports import Report, Tally
from pgfresh.functions.decorator import require_plain_function

# A random pick can match by chance, so a view that has failed once is not soon tried again.
BARRED_SECONDS = 3600.0
MAX_TEMPLATES = 256
# After this many calls with no hit, a reason that usually passes is worth a warning too.
PATIENCE = 100
_NEVER_SAME = ("unshared", "thread", "cache", "message", "no-store", "inputs")


@dataclass(frozen=True, kw_only=True)
class PageOptions:
    ttl: float = 60.0
    vary: Callable[[], object] | None = None
    exempt: tuple[str, ...] = ()
    by_content: tuple[str, ...] = ()

    def but(
        self,
        ttl: float | None = None,
        vary: Callable[[], object] | None = None,
        exempt: Iterable[str] = (),
        by_content: Iterable[str] = (),
    ) -> "PageOptions":
        """Checks the arguments of a `cached_view`, and adds them to these."""
        if ttl is not None and (isinstance(ttl, bool) or not isinstance(ttl, int | float) or not ttl > 0):
            raise InputError(f"ttl must be a positive number of seconds, not {ttl!r}.")
        require_plain_function("vary", vary)
        return replace(
            self,
            ttl=ttl or self.ttl,
            vary=vary or self.vary,
            exempt=self.exempt + _prefixes("exempt", exempt),
            by_content=self.by_content + _prefixes("by_content", by_content),
        )


def _prefixes(option: str, names: Iterable[str]) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) and name.strip(".") for name in listed):
        raise InputError(f'{option}= takes dotted names, as in {option}=["shop.middleware.AccessLog"].')
    return tuple(f"{name.rstrip('.')}." for name in listed)


def require_view(view: object) -> None:
    if not callable(view):
        raise InputError("cached_view takes its options by name, as in @cached_view(ttl=600).")


class View:
    def __init__(self, name: str, *, warns: bool) -> None:
        """One that `warns` was chosen by its developer, who will want to hear if it is not cached."""
        self.name = name
        self.tally = Tally(name, "page")
        self.pace = Pace()
        self.calls = self.hits = 0
        self.cache: object = None
        """The query cache that its statements go through, which keeps its pages."""
        self.epoch = tick()
        """What it has stored or proved counts only while this stays the same."""
        self._warns = warns
        self._obstacle: Refusal | None = None
        self._bars: dict[str | None, tuple[Refusal, float]] = {}

    def bar(self, refusal: Refusal, template: str | None = None) -> None:
        """A view that serves many templates, as a CMS's does, can be barred for one of them."""
        self._bars[template if len(self._bars) < MAX_TEMPLATES else None] = (
            refusal,
            system_clock() + BARRED_SECONDS,
        )
        self.epoch = tick()
        self.note_obstacle(refusal)

    def barred_by(self, template: str | None = None) -> Refusal | None:
        refusal, until = self._bars.get(template, (None, -math.inf))
        return refusal if refusal and system_clock() < until else None

    def note_obstacle(self, refusal: Refusal) -> None:
        if not (self._obstacle and _is_warming_up(refusal)):
            self._obstacle = refusal
        if self._warns:
            is_hopeless = self.calls >= PATIENCE and not self.hits and refusal.label in _NEVER_SAME
            replace(refusal, passing=refusal.passing and not is_hopeless).warn(f"the view {self.name}")
            self._warns = not is_hopeless

    def note_stored(self) -> None:
        if self._obstacle and _is_warming_up(self._obstacle):
            self._obstacle = None

    def report(self) -> Report:
        report = self.tally.report(hits=self.hits, calls=self.calls, usual_seconds=self.pace.usual)
        reason, remedy = (self._obstacle.reason, self._obstacle.remedy) if self._obstacle else (None, None)
        return replace(report, reason=reason, remedy=remedy)


def _is_warming_up(refusal: Refusal) -> bool:
    """Every page meets these at first, so they would hide the reasons that last."""
    return refusal.passing and refusal.label in ("unproven", "statement", "listener")

"""Follows the catalog, and ends the plans and cached functions' results that a change can affect. No I/O."""

from collections.abc import Iterable
from weakref import WeakValueDictionary

from db_triggers.freshness.generations import Freshness, TableState, Witness
from pgfresh.core.stamp import Premise
from pgfresh.queries.discovery import Versions
from pgfresh.queries.discovery.versions import Names


class Definitions(Premise):
    """That whatever has one of these names is still defined as it was."""

    def __init__(self, catalog: "CatalogWitness", names: Names) -> None:
        super().__init__()
        self.catalog = catalog
        self.names = names


class CatalogWitness(Witness):
    """The listener repeats one query for it, however many statements, roles and search paths there are."""

    def __init__(self, sql: str) -> None:
        super().__init__(sql)
        self.versions = Versions()
        self.anything = Premise()
        """Its `changed_at` is the generation of the latest change to the catalog."""
        self._premises = WeakValueDictionary[int, Definitions]()

    @classmethod
    def of(cls, freshness: Freshness) -> "CatalogWitness":
        witness = freshness.track_witness(Versions().query, kind=cls)
        assert isinstance(witness, cls)
        return witness

    def hear(self, answer: str | None) -> Iterable[TableState]:
        earlier, self.versions = self.versions, self.versions.after(answer)
        self.sql, self.value = self.versions.query, self.versions.digest or None
        if not (changes := self.versions.changes_since(earlier)):
            return ()
        premises = [reference() for reference in self._premises.valuerefs()]  # other threads may add to it
        return [self.anything, *(each for each in premises if each and changes.affect(each.names))]

    def premise(self, names: Names, before: Versions, during: Versions) -> Definitions | None:
        """For a discovery that began at `before`, and saw `during`. `None` if it may be outdated."""
        premise = Definitions(self, names)
        self._premises[id(premise)] = premise  # first, so that `hear` sees it or we see what `hear` did
        is_sound = not any(each.changes_since(before).affect(names) for each in (during, self.versions))
        return premise if is_sound else None

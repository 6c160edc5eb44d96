"""A protocol as the runtime uses it: its table, its ontology, and each role's views."""

from pathlib import Path

from retinue.config.faults import shown, suggest
from retinue.dialogue.ontology import Ontology
from retinue.dialogue.table import SHIPPED, Table, load_table, locate
from retinue.dialogue.views import Role
from retinue.errors import InputError

_shipped: dict[str, "Protocol"] = {}


class Protocol:
    def __init__(self, table: Table, source: str | Path) -> None:
        self.table = table
        self.name = table.name
        self.source = str(source) if source in SHIPPED else str(Path(source).absolute())
        self.ontology = _ontology_of(table, locate(source))
        self._roles = {name: Role(table, name) for name in table.roles}
        self.openers: dict[str, list[str]] = {}
        """By performative, the roles that can open a dialogue with it."""
        for name, role in self._roles.items():
            for label in role.start.sends:
                self.openers.setdefault(label.performative, []).append(name)

    @classmethod
    def load(cls, source: "str | Path | Protocol") -> "Protocol":
        """A protocol file, or the name of a shipped protocol."""
        if isinstance(source, Protocol):
            return source
        if isinstance(source, str) and source in SHIPPED:
            if source not in _shipped:
                _shipped[source] = cls(load_table(source), source)
            return _shipped[source]
        return cls(load_table(source), source)

    def is_same_as(self, other: "Protocol") -> bool:
        ours, theirs = (each.ontology and each.ontology.id for each in (self, other))
        return self.table == other.table and ours == theirs

    def role(self, name: str) -> Role:
        if name not in self._roles:
            raise InputError(f"The protocol {self.name} has no role '{name}'. {suggest(name, self._roles)}")
        return self._roles[name]


Source = str | Path | Protocol
"""A protocol, its file, or the name of a shipped one."""


def _ontology_of(table: Table, file: Path) -> Ontology | None:
    ontology = Ontology(file.parent / table.ontology) if table.ontology else None
    for concept in (row.content for rows in table.states.values() for row in rows if row.content):
        if ontology is None:
            raise InputError(f"{shown(file)}: '{concept}' is not defined anywhere. Add `ontology: FILE`.")
        if concept not in ontology.own.concepts:
            remedy = suggest(concept, ontology.own.concepts)
            raise InputError(f"{shown(file)}: {table.ontology} does not define '{concept}'. {remedy}")
    return ontology

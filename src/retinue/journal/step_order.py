"""Puts a workflow's events in the order of its steps and items, for a person to read."""

from collections.abc import Iterable

from retinue.journal.events import Event, StepBegan, StepKind

Place = tuple[tuple[int, int], ...]


class StepTitles:
    """Says where each step is, such as `notes > item 3 > researcher`."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._titles: dict[str, str] = {}
        self._kinds: dict[str, StepKind] = {}
        for event in events:
            if isinstance(event, StepBegan):
                self.add(event)

    def add(self, began: StepBegan) -> None:
        item = f"item {began.item}" if began.item and began.item.isdigit() else began.item
        way = [self[began.parent], item, began.name]
        self._titles[began.step], self._kinds[began.step] = " > ".join(filter(None, way)), began.kind

    def kind(self, step_id: str) -> StepKind | None:
        return self._kinds.get(step_id)

    def __getitem__(self, step_id: str) -> str:
        return self._titles.get(step_id, step_id)


def by_step(events: Iterable[Event]) -> list[Event]:
    """Each step's events together. Those of the whole run, such as a stop, stay between them."""
    places: dict[str, Place] = {"": ()}
    ordered: list[Event] = []
    stretch: list[Event] = []
    for event in events:
        if isinstance(event, StepBegan):
            item = int(event.item) if event.item and event.item.isdigit() else 0
            places.setdefault(event.step, (*places[event.parent], (item, event.seq)))
        if event.step:
            stretch.append(event)
        else:
            ordered += [*sorted(stretch, key=lambda each: places[each.step]), event]
            stretch = []
    return ordered + sorted(stretch, key=lambda each: places[each.step])

"""The simulation file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from retinue.config.schema.base import Code, Section

Chance = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Outages(Section):
    count: NonNegativeInt = Field(default=0, le=10_000)
    """How many in each run, at random times."""
    seconds: Seconds = 10
    """How long each lasts."""


class Faults(Section):
    """What goes wrong. The chances hold for each frame and each acknowledgement."""

    min_delay: Seconds = 0.005
    """The fewest seconds that a frame takes."""
    max_delay: Seconds = 0.05
    """The most."""
    loss: Chance = 0
    """The chance of being lost."""
    duplication: Chance = 0
    """The chance of arriving twice."""
    reordering: Chance = 0
    """The chance of being held back for so long that later frames overtake."""
    partitions: Outages = Field(default_factory=Outages)
    """The agents are split into two groups that cannot reach each other."""
    crashes: Outages = Field(default_factory=Outages)
    """One agent loses all but its journal, and starts again."""


class Plan(Section):
    """A simulation."""

    setup: Code
    """A function of the `World` and the `parameters` that adds the agents."""
    team: Path | None = None
    """A team file whose agents join with the roles that it declares. `world.add` can give them something to
    do."""
    parameters: dict[str, Any] = {}
    """Keyword arguments for `setup`."""
    seeds: PositiveInt = 20
    """Tries the seeds from 1 to this."""
    seconds: Seconds = 600
    """Virtual time during which faults strike."""
    settle: Seconds = 1000
    """Further time for the dialogues that are open then to end."""
    faults: Faults = Field(default_factory=Faults)
    """What goes wrong."""
    invariants: list[Code] = []
    """Functions of what `setup` returned. They assert or return false, and are tried after every step."""
    at_end: list[Code] = []
    """The same, tried once at the end of each run."""
    measure: Code | None = None
    """A function of what `setup` returned that gives numbers by name. They are summed over the seeds."""

"""The team file's section for spreading runs over several machines."""

from pydantic import Field

from retinue.config.schema.base import Section


class Broker(Section):
    """With a broker, `serve` and `experiment` leave their runs to `retinue worker` processes."""

    url: str = Field(repr=False)
    """A NATS server with JetStream, such as nats://localhost:4222. Commas separate a cluster's servers."""
    concurrency: int = Field(default=64, ge=1, le=10_000)
    """How many runs one worker works on at once."""
    takeover_seconds: float = Field(default=15, ge=1, le=3600)
    """How long a worker may be silent before others take over its runs."""

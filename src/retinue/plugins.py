"""What a package needs to add a model provider or a tool source. See docs/plugins.md."""

from retinue.config.schema import LLM
from retinue.models.failures import Transient
from retinue.tools.base import Entry, Tool
from retinue.tools.sources.base import Source
from retinue.tools.sources.opening import SourceSettings

__all__ = ["LLM", "Entry", "Source", "SourceSettings", "Tool", "Transient"]

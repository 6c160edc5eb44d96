"""The token, tool and memory services. `serve_tool` puts a function of your own behind a token check."""

from typing import TYPE_CHECKING

from retinue.lazy import on_first_use

if TYPE_CHECKING:
    from retinue.services.own_tool import serve_tool

__all__ = ["serve_tool"]

__getattr__ = on_first_use(__name__, {"serve_tool": ".own_tool"})

"""The shop's web app, with the team mounted in it. Start it with: python examples/support/app.py"""

from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from retinue import Team

HERE = Path(__file__).parent


# In this demonstration anyone can be anyone. A real app looks at its own signed session here.
def customer(request: Request) -> str | None:
    name = request.cookies.get("signed_in", "")
    return name if name.startswith("customer-") else None


def manager(request: Request) -> str | None:
    return "manager" if request.cookies.get("signed_in") == "manager" else None


def create_app(team: Team) -> Starlette:
    return Starlette(
        routes=[
            Mount("/agents", team.asgi(user=customer, approver=manager)),
            Mount("/help", StaticFiles(directory=HERE / "help")),
            Mount("/", StaticFiles(directory=HERE / "page", html=True)),
        ],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1"])],
    )


if __name__ == "__main__":
    uvicorn.run(create_app(Team.load(HERE)), port=8000, timeout_graceful_shutdown=2)

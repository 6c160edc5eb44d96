"""Connections to a PostgreSQL journal that outlast a restart of the server.

They are used from threads, so a store serves any event loop, or several, on any platform.
"""

import asyncio
import logging
import re
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

from retinue.errors import InputError, RetinueError
from retinue.journal.postgres_schema import prepare
from retinue.journal.store import JournalUnavailable

Row = dict[str, Any]
Connection = psycopg.Connection[Row]

THREADS = 4
RETRY_SECONDS = 0.2

_DEFAULTS = {
    "application_name": "retinue",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
# Without the last, a plan that was made while the tables were small would outlast a burst of runs.
_SETTINGS = """SET search_path = retinue; SET default_transaction_isolation = 'read committed';
               SET jit = off; SET enable_seqscan = off"""

logger = logging.getLogger("retinue.journal")


def escaped(row: Row) -> Row:
    """Escape NUL, which PostgreSQL's text cannot hold, in a way that keeps order and prefixes."""
    return {
        name: value.replace("\1", "\1\2").replace("\0", "\1\1") if isinstance(value, str) else value
        for name, value in row.items()
    }


def _unescaped(row: Row) -> Row:
    return {
        name: value.replace("\1\1", "\0").replace("\1\2", "\1") if isinstance(value, str) else value
        for name, value in row.items()
    }


def new_ticket() -> int:
    """A random id that is stored with a write. It lets a retry see that the write was committed."""
    return secrets.randbits(63)


class Link:
    def __init__(self, url: str, timeout: float) -> None:
        self._parameters: dict[str, Any] = _DEFAULTS | _parse(url) | {"client_encoding": "UTF8"}
        host, port, name = (self._parameters.get(key, "") for key in ("host", "port", "dbname"))
        self.place = f"postgresql://{host}{port and ':'}{port}/{name}"
        """The address without its secrets."""
        self.closed = threading.Event()
        self.before_use: Callable[[bool], None] = lambda needs_new_connection: None
        self._timeout = timeout
        self._was_reached = self._is_down = False
        self._idle: list[Connection] = []
        self._threads = ThreadPoolExecutor(THREADS, "retinue-journal")

    async def ask(self, statement: str, **values: Any) -> list[Row]:
        """Run one statement in a thread. Waiting for the thread counts towards the timeout."""
        deadline = time.monotonic() + self._timeout
        return await asyncio.wrap_future(self._threads.submit(self._execute, statement, values, deadline))

    def execute(self, statement: str, **values: Any) -> list[Row]:
        """One statement as one transaction. An outage repeats it, so that must be harmless."""
        return self._execute(statement, values, time.monotonic() + self._timeout)

    def _execute(self, statement: str, values: Row, deadline: float) -> list[Row]:
        while True:
            try:
                return self._attempt(statement, escaped(values))
            except psycopg.Error as error:
                cause = first_line(error)
                if not _is_transient(error):
                    raise RetinueError(f"Cannot use the journal {self.place}: {cause}.") from None
            if not self._is_down:
                self._is_down = True
                logger.warning("Waiting for the journal %s: %s.", self.place, cause)
            if time.monotonic() > deadline or self.closed.wait(RETRY_SECONDS):
                raise JournalUnavailable(f"The journal {self.place} does not answer: {cause}.")

    def _attempt(self, statement: str, values: Row) -> list[Row]:
        self.before_use(False)
        try:
            db = self._idle.pop()
        except IndexError:
            self.before_use(True)
            db = self.connect()
        try:
            cursor = db.execute(statement, values)
            self._is_down = False
            return [] if cursor.rownumber is None else list(map(_unescaped, cursor.fetchall()))
        finally:
            if not db.closed:
                self._idle.append(db)
            if db.closed or self.closed.is_set():  # what broke one has most likely broken them all
                self._close_idle()

    def connect(self) -> Connection:
        """Open a connection. A journal that was never reached is taken for a wrong address, not awaited."""
        db = None
        try:
            db = self._open()
            if not self._was_reached:
                self._refuse_shared_sessions(db)
            db.execute(_SETTINGS)
            if not self._was_reached:
                prepare(db, self.place)
        except Exception as error:
            if db:
                db.close()
            if self._was_reached or not isinstance(error, psycopg.Error):
                raise
            raise InputError(
                f"Cannot open the journal {self.place}: {first_line(error)}. Check `database.url` or "
                "--database, that PostgreSQL runs there, and that this user owns the database."
            ) from None
        self._was_reached = True
        return db

    def _open(self) -> Connection:
        return psycopg.connect(autocommit=True, row_factory=dict_row, **self._parameters)

    def _refuse_shared_sessions(self, db: Connection) -> None:
        """Refuse a pooler in transaction mode, where our settings and locks would pass to its other clients.

        A pooler makes up the process id that it tells a client. In session mode, two clients then each
        keep a server process of their own.
        """
        if _server_process(db) == db.info.backend_pid:
            return
        with self._open() as other:
            # Twice in a row for each, or a pool of two that takes turns would pass.
            seen = [(client, _server_process(client)) for client in (db, db, other, other) * 3]
        if len(set(seen)) != 2 or len({process for _, process in seen}) != 2:
            raise InputError(
                f"The journal {self.place} is behind a pooler, such as PgBouncer, in transaction or "
                "statement mode. Retinue holds locks for as long as a connection lasts. Connect to "
                "PostgreSQL directly, or through a pool with pool_mode=session. Nothing was changed."
            )

    def close(self) -> None:
        """Close the connections. Statements under way finish, but no longer wait out an outage."""
        self.closed.set()
        self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def _server_process(db: Connection) -> int:
    return int(db.execute("SELECT pg_backend_pid() AS id", prepare=False).fetchall()[0]["id"])


def first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")


def _is_transient(error: psycopg.Error) -> bool:
    """No answer at all, or else a broken connection, a deadlock, a shutdown or a failover."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "40", "57P"))


def _parse(url: str) -> dict[str, Any]:
    # The driver's own complaints quote the address, password and all.
    with suppress(psycopg.Error, UnicodeError):
        parameters = conninfo_to_dict(url)
        is_split_rightly = "@" not in f"{parameters.get('host')}{parameters.get('dbname')}"
        if "://" in url and is_split_rightly and re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
            return parameters
    raise InputError(
        "The journal's URL is not a PostgreSQL address. Write it as "
        "postgresql://USER:PASSWORD@HOST:PORT/NAME, with any @, / or % in the password percent-encoded. "
        "A SQLite file goes under `database.path`."
    )

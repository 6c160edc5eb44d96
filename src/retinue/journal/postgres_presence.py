"""Shows other processes that the owner of a run in a PostgreSQL journal is alive.

The owner holds an advisory lock, on a connection of its own. The server drops the lock at once when
the process dies, and after `idle_session_timeout` when it is frozen or its machine is cut off.
"""

import secrets
import threading
import time
from contextlib import suppress

import psycopg

from retinue.journal.postgres_link import RETRY_SECONDS, Connection, Link

MAX_SECONDS_BETWEEN_PINGS = 1


class Presence:
    def __init__(self, link: Link, idle_timeout: float) -> None:
        self.owner = secrets.randbits(63)
        self._link = link
        self._idle_timeout = idle_timeout
        self._db: Connection | None = None
        self._pinged_at = 0.0
        self._pinging = threading.RLock()
        self._thread: threading.Thread | None = None
        link.before_use = self._make_sure

    @property
    def is_shown(self) -> bool:
        return self._thread is not None

    def show(self) -> None:
        """Blocks, the first time. Call it before storing `owner` anywhere."""
        if self.is_shown:
            return
        with self._pinging:
            if self._thread is None:
                with suppress(psycopg.Error):  # an outage, which the statement that follows will wait out
                    self._ping()
                self._thread = threading.Thread(target=self._stay, name="retinue-presence", daemon=True)
                self._thread.start()

    def wait_until_gone(self) -> None:
        if self._thread:
            self._thread.join(MAX_SECONDS_BETWEEN_PINGS)

    def _make_sure(self, needs_new_connection: bool) -> None:
        """After a restart or a freeze the lock must be back first, or what we go on with could be taken."""
        if self.is_shown and (
            needs_new_connection or time.monotonic() - self._pinged_at > self._idle_timeout / 2
        ):
            self._ping()

    def _stay(self) -> None:
        interval = min(self._idle_timeout / 5, MAX_SECONDS_BETWEEN_PINGS)
        while not self._link.closed.wait(interval if self._db else RETRY_SECONDS):
            with suppress(psycopg.Error):
                self._ping()
        with self._pinging, suppress(psycopg.Error):
            if self._db:
                with self._db:
                    self._db.execute("SELECT pg_advisory_unlock_all()")

    def _ping(self) -> None:
        with self._pinging:
            began = time.monotonic()
            if not self._link.closed.is_set() and not self._is_connected():
                db = self._link.connect()
                db.execute(f"SET idle_session_timeout = {round(self._idle_timeout * 1000)}")
                # Shared, since the server may not yet have noticed the end of our last connection.
                db.execute("SELECT pg_advisory_lock_shared(%s::bigint)", [self.owner])
                self._db = db
            self._pinged_at = began

    def _is_connected(self) -> bool:
        if self._db:
            try:
                self._db.execute("SELECT")
            except psycopg.Error:
                self._db.close()
                self._db = None
        return self._db is not None

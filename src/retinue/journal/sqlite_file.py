"""The SQLite journal's file: its format, and opening it safely beside other processes."""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path

from retinue.errors import InputError, RetinueError
from retinue.journal.events import decode
from retinue.journal.words import START, STOP, searchable

FORMAT_VERSION = 2
APPLICATION_ID = 0x52544E55  # "RTNU"
BUSY_SECONDS = 30

# A commit costs by the pages that it writes. So pages are small, and an event's `place` is its run's
# number times PLACES_PER_RUN plus its `seq`, which keeps a run's events together with no index.
PAGE_BYTES = 2048
PLACES_PER_RUN = 2**32

_SCRUBBING = threading.Lock()

_FORMAT_1 = """
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, run_id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL, team TEXT NOT NULL, status TEXT NOT NULL DEFAULT 'running',
    input TEXT NOT NULL, started_at REAL NOT NULL, session TEXT, caller TEXT, labels TEXT NOT NULL,
    stopped_at REAL, agent TEXT NOT NULL DEFAULT '', output TEXT NOT NULL DEFAULT '', error TEXT,
    input_tokens INTEGER NOT NULL DEFAULT 0, output_tokens INTEGER NOT NULL DEFAULT 0, cost REAL,
    steps INTEGER NOT NULL DEFAULT 0, seconds REAL NOT NULL DEFAULT 0,
    epoch INTEGER NOT NULL DEFAULT 0, owner TEXT, signals TEXT
);
CREATE INDEX runs_by_session ON runs (session) WHERE session IS NOT NULL;
CREATE INDEX owned_runs ON runs (owner) WHERE owner IS NOT NULL;
CREATE TABLE events (place INTEGER PRIMARY KEY, type TEXT NOT NULL, data TEXT NOT NULL);
CREATE TABLE records (
    space TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (space, key)
) WITHOUT ROWID
"""

_FORMAT_2 = f"""
ALTER TABLE runs ADD user TEXT;
ALTER TABLE runs ADD feedback TEXT;
ALTER TABLE runs ADD feedback_note TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD expected TEXT;
ALTER TABLE runs ADD unpriced INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD expires_at REAL;
CREATE INDEX expiring_runs ON runs (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE user_limits (
    who TEXT PRIMARY KEY, starts TEXT NOT NULL DEFAULT '[]',
    day INTEGER NOT NULL, cost REAL NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX runs_by_user ON runs (user) WHERE user IS NOT NULL;
CREATE TABLE session_locks (
    lane TEXT PRIMARY KEY, run INTEGER NOT NULL, epoch INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE session_entries (
    lane TEXT NOT NULL, position INTEGER NOT NULL, run INTEGER NOT NULL, seq INTEGER NOT NULL,
    PRIMARY KEY (lane, position)
) WITHOUT ROWID;
INSERT INTO session_entries
SELECT lane_of(team, session, caller, NULL), number, number,
       (SELECT max(place) FROM events WHERE place < (number + 1) * {PLACES_PER_RUN}) % {PLACES_PER_RUN}
FROM runs WHERE session IS NOT NULL AND status = 'completed';
CREATE TABLE words (place INTEGER PRIMARY KEY, text TEXT NOT NULL);
INSERT OR REPLACE INTO words
SELECT CASE type WHEN 'run_started' THEN place - place % {PLACES_PER_RUN} + {START}
                 WHEN 'run_stopped' THEN place - place % {PLACES_PER_RUN} + {STOP} ELSE place END,
       words_of(type, data)
FROM events WHERE type IN ('run_started', 'run_stopped', 'dialogue_sent', 'dialogue_received') ORDER BY place;
CREATE TABLE activity (
    run INTEGER NOT NULL, kind TEXT NOT NULL, agent TEXT NOT NULL, name TEXT NOT NULL,
    calls INTEGER NOT NULL, failures INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, cost REAL, unpriced INTEGER NOT NULL,
    PRIMARY KEY (run, kind, agent, name)
) WITHOUT ROWID;
INSERT INTO activity
SELECT place / {PLACES_PER_RUN}, iif(type = 'call_ended', 'tool', 'model'), json_extract(data, '$.agent'),
       coalesce(json_extract(data, '$.tool'), json_extract(data, '$.model'), ''),
       count(*), total(json_extract(data, '$.outcome') <> 'ok'),
       total(json_extract(data, '$.input_tokens')), total(json_extract(data, '$.output_tokens')),
       sum(json_extract(data, '$.cost')), total(type <> 'call_ended' AND json_extract(data, '$.cost') IS NULL)
FROM events WHERE type IN ('call_ended', 'model_replied', 'memory_summarised') GROUP BY 1, 2, 3, 4;
UPDATE runs SET unpriced = (SELECT total(activity.unpriced) FROM activity WHERE run = number)
"""

_MIGRATIONS = [_FORMAT_1, _FORMAT_2]
"""Each makes its format from the one before, so a new journal and an upgraded one are alike."""


@lru_cache(maxsize=1024)
def lane_of(*key: str | None) -> str:
    """One short column that stands for a `SessionKey`."""
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]


def connect(path: Path) -> sqlite3.Connection:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
        _prepare(db, path)
        db.execute("PRAGMA busy_timeout = 5")  # the store waits longer, without blocking its event loop
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"Cannot open the journal {path}: {error}. "
            "Name another with `database.path` in the team file, --database or $RETINUE_HOME."
        ) from None
    db.row_factory = sqlite3.Row
    return db


def scrub(path: Path) -> None:
    """Write the file anew and empty its log, since deleted text lingers in both."""
    try:
        with _SCRUBBING, closing(connect(path)) as db:
            db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
            db.execute("VACUUM")
            deadline = time.monotonic() + BUSY_SECONDS
            db.execute("PRAGMA busy_timeout = 200")  # It keeps writers out while it waits for readers.
            while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()["busy"]:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("another program keeps reading it")
                time.sleep(0.05)
    except sqlite3.Error as error:
        raise RetinueError(
            f"The data is deleted, but may linger in the file {path}: {error}. Mend that, and forget again."
        ) from None


def _words_of(type_name: str, data: str) -> str:
    return "".join(text for _, text in searchable([decode(type_name, data)]))


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    application, version = _format(db)
    is_foreign = "SELECT 1 FROM sqlite_master, pragma_application_id WHERE application_id = 0"
    if application not in (0, APPLICATION_ID) or db.execute(is_foreign).fetchall():
        raise sqlite3.DatabaseError("it is another program's database")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The journal {path} has format {version}, and this Retinue reads up to {FORMAT_VERSION}. "
            "Install a newer version of Retinue."
        )
    db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
    _switch_to_wal(db)
    db.execute("PRAGMA synchronous = NORMAL")
    if version < FORMAT_VERSION:
        _migrate(db)


def _migrate(db: sqlite3.Connection) -> None:
    db.create_function("lane_of", 4, lane_of, deterministic=True)
    db.create_function("words_of", 2, _words_of, deterministic=True)
    with transaction(db):
        for migration in _MIGRATIONS[_format(db)[1] :]:  # another process may have been quicker
            for statement in migration.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _format(db: sqlite3.Connection) -> tuple[int, int]:
    application, version = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    return application, version


def _switch_to_wal(db: sqlite3.Connection) -> None:
    """The switch ignores the busy timeout when several processes open a new file together."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return

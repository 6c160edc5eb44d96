"""The PostgreSQL journal behind a real PgBouncer."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from retinue.errors import InputError
from retinue.journal.events import RunStarted
from retinue.journal.postgres import PostgresStore
from retinue.journal.store import Lease, RunHeld
from tests.support import free_port, needs

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


@contextmanager
def pooled(postgres, settings):
    """The address of an empty database, through a pooler with these settings."""
    needs(PGBOUNCER, "PgBouncer")
    port, url = free_port(), postgres.new_database()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=retinue\n[pgbouncer]\n"
            f"listen_addr=127.0.0.1\nlisten_port={port}\nunix_socket_dir=\nauth_type=any\n{settings}\n"
        )
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        with subprocess.Popen([PGBOUNCER, "-q", "pool.ini"], cwd=folder, user=user) as process:
            try:
                while process.poll() is None:
                    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.02)
                yield url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                process.kill()


@pytest.mark.parametrize(
    "settings",
    ["pool_mode=transaction", "pool_mode=transaction\nserver_round_robin=1", "pool_mode=statement"],
)
async def test_a_pool_that_shares_sessions_is_refused_and_left_as_it_was(postgres, settings):
    with pooled(postgres, settings) as url:
        if "round_robin" in settings:
            with psycopg.connect(url) as one, psycopg.connect(url) as two:  # so that the pool holds two
                one.execute("SELECT")
                two.execute("SELECT")
        async with aclosing(PostgresStore(url)) as store:
            with pytest.raises(InputError, match="pool_mode=session"):
                await store.runs()
        for _ in range(2):
            assert postgres.execute("SHOW search_path", url) == [('"$user", public',)]
        assert postgres.execute("SELECT to_regnamespace('retinue')", url) == [(None,)]


async def test_a_pool_in_session_mode_works(postgres):
    with pooled(postgres, "pool_mode=session") as url:
        async with aclosing(PostgresStore(url)) as owner, aclosing(PostgresStore(url)) as other:
            await owner.append(Lease("a"), [RunStarted(seq=1, run_id="a", team="t")])
            with pytest.raises(RunHeld):
                await other.claim("a")

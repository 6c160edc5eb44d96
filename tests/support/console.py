"""The console, started as a user starts it."""

import re
import signal
import subprocess

import pytest

from tests.support import RETINUE


class Console:
    """`retinue console` in a process of its own."""

    def __init__(self, *arguments):
        command = [*RETINUE, "console", "--port", "0", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        printed = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)\?token=([\w-]+)", self.address)
        assert printed, self.process.stderr.read()
        self.url, self.token = printed.groups()

    def stop(self):
        if self.process.returncode is None:
            self.process.send_signal(signal.SIGTERM)
            assert "Traceback" not in (log := self.process.communicate(timeout=60)[1]), log


@pytest.fixture
def start_console():
    started = []

    def start(*arguments):
        started.append(Console(*arguments))
        return started[-1]

    yield start
    for console in started:
        console.stop()

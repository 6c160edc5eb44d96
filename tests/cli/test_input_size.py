import subprocess
import sys
from pathlib import Path

from tests.support import retinue, write_team


def test_endless_input_is_refused_without_being_read_whole():
    command = [sys.executable, "-m", "retinue", "run", write_team(agents=[{"name": "a"}]), "-"]
    with Path("/dev/zero").open("rb") as endless:
        done = subprocess.run(command, stdin=endless, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "over 32,000,000 characters" in done.stderr


def test_a_huge_picture_is_refused_by_its_size():
    with Path("huge.png").open("wb") as file:
        file.truncate(2_000_000_000)
    done = retinue("run", write_team(agents=[{"name": "a"}]), "Look.", "--image", "huge.png")
    assert done.returncode == 2 and "Scale the picture down" in done.stderr

import importlib
import sys

import pytest

from retinue.config.code import resolve
from retinue.errors import InputError


def test_a_file_is_imported_once_until_it_or_its_sibling_changes(write):
    write("helpers.py", "RATE = 1")
    write("tools.py", "from helpers import RATE\ncalls = []")
    assert resolve("tools.py:calls") is resolve("tools.py:calls")
    write("helpers.py", "RATE = 22")
    assert resolve("tools.py:RATE") == 22


def test_two_teams_with_the_same_file_names_do_not_clash(write):
    for team in "ab":
        write(f"{team}/helpers.py", f"NAME = '{team}'")
        write(f"{team}/tools.py", "def name():\n    import helpers\n    return helpers.NAME")
    first, second = resolve("a/tools.py:name"), resolve("b/tools.py:name")
    assert (first(), second(), first()) == ("a", "b", "a")
    assert "helpers" not in sys.modules


def test_files_of_one_team_share_their_modules(write):
    write("tools.py", "calls = []")
    write("lib/deep.py", "N = 3")
    write("hooks.py", "import lib.deep\nfrom . import tools as same\nfrom tools import calls\nN = lib.deep.N")
    assert resolve("hooks.py:calls") is resolve("tools.py:calls") is resolve("hooks.py:same.calls")
    assert resolve("hooks.py:N") == 3


def test_a_package_beside_the_team_imports_itself(write, load):
    write("shop/__init__.py", "")
    write("shop/prices.py", "TEA = 3")
    write("shop/tools.py", "from shop.prices import TEA\ndef price(): return TEA")
    team = load("tools: {price: 'shop.tools:price'}\nagents: [{name: a}]")
    assert resolve(team.config.tools["price"].function)() == 3


def test_import_module_agrees_with_the_import_statement(write):
    for team in "ab":
        write(f"{team}/helpers.py", f"NAME = '{team}'")
        write(f"{team}/steps/one.py", "N = 1")
        write(
            f"{team}/tools.py",
            """
            import importlib.util
            from importlib import import_module
            import helpers
            def name():
                assert importlib.import_module("helpers") is helpers and importlib.util.find_spec("helpers")
                assert import_module("steps.one") is import_module(".one", "steps")
                return import_module("helpers").NAME
            """,
        )
    first, second = resolve("a/tools.py:name"), resolve("b/tools.py:name")
    assert (first(), second(), first()) == ("a", "b", "a")
    assert "helpers" not in sys.modules


def test_a_library_can_import_a_teams_file_by_name_and_sees_a_change(write):
    write("shapes/__init__.py", "")
    write(
        "tools.py",
        """
        import pickle, pkgutil
        def load():
            found = pickle.loads(b"cshapes.flat\\nSquare\\n.")
            from shapes.flat import Square
            assert found is Square is pkgutil.resolve_name("shapes.flat:Square")
            return found.side
        """,
    )
    for side in (1, 22):
        write("shapes/flat.py", f"class Square: side = {side}")
        assert resolve("tools.py:load")() == side


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_spawned_pool_runs_a_teams_functions(write, method):
    write("caf\u00e9 v1.2/helpers.py", "import dataclasses\n@dataclasses.dataclass\nclass Box: n: int")
    write(
        "caf\u00e9 v1.2/my.tools.py",
        """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        from helpers import Box
        def square(box): return Box(box.n ** 2)
        def squares(method):
            with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
                return list(pool.map(square, [Box(2), Box(3)])) == [Box(4), Box(9)]
        """,
    )
    assert resolve("caf\u00e9 v1.2/my.tools.py:squares")(method)


def test_a_file_is_not_mistaken_for_a_package_of_its_name(write):
    write("tools/__init__.py", "N = 1")
    write("tools.py", "N = 2")
    assert (resolve("tools/__init__.py:N"), resolve("tools.py:N")) == (1, 2)


def test_a_file_named_like_a_standard_module_can_import_it(write):
    write("calendar.py", "import calendar\nleap = calendar.isleap(2028)")
    assert resolve("calendar.py:leap") is True


def test_dataclasses_and_models_find_their_module(write):
    write(
        "my-shapes.v2.py",
        """
        from __future__ import annotations
        import dataclasses, pydantic
        @dataclasses.dataclass
        class Point:
            x: int
        class Line(pydantic.BaseModel):
            start: Point
        """,
    )
    assert resolve("my-shapes.v2.py:Line")(start={"x": "1"}).start.x == 1


def test_a_program_that_imports_the_file_shares_it(write, tmp_path, monkeypatch):
    write("shared_with_program.py", "calls = []")
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.import_module("shared_with_program").calls is resolve("shared_with_program.py:calls")
    del sys.modules["shared_with_program"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1\nf = 1 / 0", "tools.py:2: .*ZeroDivisionError"),
        ("import no_such_package", "tools.py:1: .*Install"),
        ("raise SystemExit(3)", "tools.py:1: .*SystemExit"),
        ("x = 1\ndef f(:", "tools.py:2: .*SyntaxError"),
        ("g = 1", "does not define 'f'"),
    ],
)
def test_a_failing_import_is_located(write, source, words):
    write("tools.py", source)
    with pytest.raises(InputError, match=words):
        resolve("tools.py:f")


@pytest.mark.parametrize(
    "source", ["if 1:\n  def f(): ...", "from os import *", "from os import sep as f", "f = 1"]
)
def test_loading_finds_names_without_running_the_file(write, load, tmp_path, source):
    write("tools.py", f"open('ran', 'w')\n{source}")
    assert "f" in load("tools: {f: tools.py:f}\nagents: [{name: a}]").config.tools
    assert not (tmp_path / "ran").exists()


def test_loading_catches_bad_python(write, faults):
    write("tools.py", b"\ndef f(:")
    assert "tools.py:2 is not valid Python" in faults("tools: {f: tools.py:f}\nagents: [{name: a}]")[0]

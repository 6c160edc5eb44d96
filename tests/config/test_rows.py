import csv
import io
import json
import tracemalloc
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from retinue.config.rows import documents, read_rows, row, tables
from retinue.errors import InputError

TWO = [{"input": "a", "expected": "b"}, {"input": "c", "expected": "d"}]


def read(name, content=None):
    if content is not None:
        Path(name).write_text(content, encoding="utf-8")
    return [each.values for each in read_rows(Path(name))]


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for cells in rows:
            sheet.append(cells)
    return book


def read_book(book):
    book.save("c.xlsx")
    return read("c.xlsx")


@pytest.mark.parametrize(
    "top",
    [
        "Input\n",
        "Input,,\n\n",
        'Cases for 5" nails\n',
        '"Cases, unfinished\n',
        '"Notes:\ninput,the question\n",\n',
        "Input,Output\n",
        "Type,input\n",
        "note\n" * 100,
    ],
)
def test_rows_above_the_header_are_skipped(top):
    assert read("c.csv", top + "input,expected\na,b\nc,d\n") == TWO


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "Input\ninput;expected\na;b\nc;d\n"),
        ("c.csv", ",input,expected\n0,a,b\n1,c,d\n"),
        ("c.csv", "input,expected\na,b,\nINPUT,Expected,\nc,d,,\n"),
        ("c.md", "| input | expected |\n|---|:---|\n| a | b |\n| c | d |\n"),
        ("c.json", json.dumps({"name": "x", "tags": ["y"], "cases": TWO, "by": [{"n": 1}]}, indent=2)),
        ("c.json", json.dumps({"data": TWO})),
        ("c.json", "\n".join(json.dumps(each, indent=2) for each in TWO)),
        ("c.json", "\n".join(map(json.dumps, TWO))),
        ("c.jsonl", json.dumps(TWO)),
        ("c.yaml", "# Cases\n- input: a\n  expected: b\n- {input: c, expected: d}\n"),
        (
            "c.YML",
            "x: &x {expected: b}\ny: &y [1]\ntests:\n- {<<: *x, input: a}\n- {<<: *x, input: c, expected: d}",
        ),
        ("c.yaml", "---\ninput: a\nexpected: b\n---\ninput: c\nexpected: d\n---\n"),
    ],
)
def test_each_layout_gives_the_same_rows(name, content):
    assert read(name, content) == TWO


@pytest.mark.parametrize("header", ['input;"Customer\nname"', '"Customer\nname";input'])
def test_a_heading_may_take_two_lines(header):
    assert read("c.csv", f"{header}\nx;x\n") == [{"input": "x", "Customer\nname": "x"}]


def test_a_cell_may_say_input():
    assert read("c.csv", "input,expected\nWhat is stdin?,input\ninput,Eingabe\n") == [
        {"input": "What is stdin?", "expected": "input"},
        {"input": "input", "expected": "Eingabe"},
    ]


def test_yaml_keeps_the_spelling_of_a_value():
    [values] = read("c.yaml", "- {input: no, a: 007, b: 1.10, c: 2026-01-31, d: 5, e: true, f: ~, g: [1.10]}")
    assert list(values.values()) == ["no", "007", "1.10", "2026-01-31", 5, True, None, [1.1]]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "input,expected,,\nHello, what is 2+2,4,\n", "c.csv:2: .*'4', in column 3, is under none"),
        ("c.csv", "input,,expected\na,note,b\n", "'note', in column 2"),
        ("c.csv", "input,expected,notes\nHello, what is 2+2,4,\n", "c.csv:2: This row has more cells"),
        ("c.csv", "input,the question\nexpected,the answer\n\ninput,expected\na,b\n", "c.csv:4: .* c.csv:1"),
        ("c.csv", "input,expected\na,b\nexpected,input\nd,c\n", "c.csv:3: This row looks like a header"),
        ("c.csv", 'input,"expected\na,b\nc,d\n', "c.csv:1: The quotes"),
        ("c.csv", "Question,Answer\na,b\n", "no column called `input` .*'Question,Answer / a,b'"),
        ("c.json", json.dumps({"train": TWO, "test": TWO}), "Both `train` and `test`"),
        ("c.json", '{"input": {"0": "a", "1": "c"}, "expected": {"0": "b", "1": "d"}}', "holds columns"),
        ("c.json", '{"input": ["a", "c"], "expected": ["b", "d"]}', "holds columns"),
        ("c.json", '{"cases": [\n{"input": "a"}\n{"input": "b"}]}', "expected `,` or `]` at line 3"),
        ("c.json", '[{"input": "a"},\n{"input": NaN}]', "not JSON: .* at line 2"),
        ("c.json", '[{"input": "a"},\n{"input": "b', "unterminated string starting at line 2"),
        ("c.yaml", "- input: a\n- input: Note: b\n", "c.yaml:2: This is not valid YAML"),
        ("c.yaml", "- input: a\n  input: b\n", "c.yaml:2: Duplicate key"),
        ("c.yaml", "input: a\ninput: b\n", "c.yaml:2: Duplicate key"),
        ("c.yaml", "- input: a\n- b\n", "c.yaml:2: This is not a mapping"),
        ("c.yaml", "- input: " + "[" * 100 + "]" * 100, "nested more than 64"),
        ("c.yaml", BOMB, "is over 67,108,864 characters"),
        ("c.xlsx", "input\na\n", "cannot be read as an Excel workbook"),
        ("c.ods", "", "Save it as .xlsx"),
    ],
    ids=lambda value: value[:30],
)
def test_what_could_be_misread_is_refused_with_its_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_a_workbook_is_read_from_the_visible_sheet_that_has_cases():
    table = [["Cases"], [], [None, "input", "expected"], [None, "a", "b"], [], [None, "c", "d"]]
    book = workbook(Notes=[["Read me"]], Old=[["input"], ["x"]], Cases=table)
    with pytest.raises(InputError, match="several sheets: Old, Cases"):
        read_book(book)
    book["Old"].sheet_state = "hidden"
    assert read_book(book) == TWO


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (42.0, "General", "42"),
        (0.1 + 0.2, "General", "0.3"),
        (7, "000", "007"),
        (4.5, "0.00", "4.50"),
        (2.5, "0", "3"),
        (-1200, "#,##0", "-1,200"),
        (0.25, "0%", "25%"),
        (True, "General", "TRUE"),
        (datetime(2026, 1, 31), "d/m/yy", "2026-01-31"),
        ("a_x000D_\nb", "@", "a\nb"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(value, number_format, text):
    book = workbook(Cases=[["input"], [value]])
    book["Cases"]["A2"].number_format = number_format
    assert read_book(book) == [{"input": text}]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["a", "=1+1"], "row 2.*formula in B2 has no stored result"), (["a", "b", None, "?"], "column 4")],
)
def test_a_cell_that_cannot_be_used_is_named(cells, message):
    with pytest.raises(InputError, match=message):
        read_book(workbook(Cases=[["input", "expected"], cells]))


def test_sizes_are_refused_before_they_are_read(monkeypatch):
    monkeypatch.setattr(tables, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to over 100 bytes"):
        read_book(workbook(Cases=[["input"], ["a"]]))
    monkeypatch.setattr(row, "MAX_ROW_CHARACTERS", 100)
    with pytest.raises(InputError, match=r"c\.csv:2: This row is over 100 characters"):
        read("c.csv", "input\n" + "a" * 200)


@pytest.mark.parametrize(
    ("name", "start", "each", "end"),
    [
        ("c.csv", "input\n", "%s\n", ""),
        ("c.jsonl", "", '{"input": "%s"}\n', ""),
        ("c.json", '{"cases": [', '{"input": "%s"},', '{"input": "a"}]}'),
    ],
)
def test_memory_does_not_grow_with_the_file(name, start, each, end):
    Path(name).write_text(start + each % ("x" * 1000) * 4000 + end)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_rows(Path(name))) >= 4000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


QUICK = settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@QUICK
@given(st.lists(JSON, min_size=1, max_size=4), JSON, st.integers(1, 40))
def test_json_is_read_the_same_wherever_a_chunk_ends(monkeypatch, inputs, version, chunk):
    monkeypatch.setattr(documents, "_CHUNK", chunk)
    rows = [{"input": each} for each in inputs]
    assert read("c.json", json.dumps({"version": version, "cases": rows}, indent=1)) == rows


@QUICK
@given(st.lists(st.tuples(*[st.text('ab,;|"\n ').map("<{}>".format)] * 2)), st.sampled_from(",;\t|"))
def test_what_a_spreadsheet_writes_is_read_back(cells, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("input", "expected"), *cells])
    assert read("c.csv", text.getvalue()) == [{"input": a, "expected": b} for a, b in cells]

import os
import sys
from pathlib import Path

import docx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.errors import InputError
from retinue.tools.documents.collection import Collection
from retinue.tools.documents.index import PassageIndex
from retinue.tools.documents.readers import MAX_PASSAGE_CHARACTERS, Passage, read_passages


def pdf(*pages):
    """A PDF with a line of text on each page. Readers rebuild the missing table of offsets."""
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    for n, text in enumerate(pages):
        stream = f"BT /F 12 Tf 50 700 Td ({text}) Tj ET"
        page = f"/Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources{font}/Contents {4 + 2 * n} 0 R"
        objects += [f"<<{page}>>", f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream"]
    body = "".join(f"{n} 0 obj\n{each}\nendobj\n" for n, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n".encode()


def read(name, content=None):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(passage.place, passage.text) for passage in read_passages(Path(name), name)]


@pytest.fixture
def folder():
    Path("help/billing").mkdir(parents=True)
    Path("help/billing/refunds.md").write_text("# Refunds\nWe repay a purchase within 14 days.")
    Path("help/shipping.txt").write_text("Parcels leave on Mondays.")
    return Path("help")


def sources(collection, query):
    return [passage.source for passage in collection.search(query, 5)]


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_markdown_is_placed_by_headings_and_line(start, end):
    text = "---\ntitle: Help\n---\n# Refunds\n## Late\n\nWait.\n```\n# a comment\n```\n"
    text += "\nOther\n---\nAsk.\n# Closed\n"
    assert read("a.MD", start + text.replace("\n", end)) == [
        ("line 2", "title: Help"),
        ("Refunds > Late, line 7", "Wait.\n```\n# a comment\n```"),
        ("Refunds > Other, line 14", "Ask."),
        ("Closed, line 15", "Closed"),
    ]


def test_html_gives_what_a_reader_sees_in_its_declared_encoding():
    page = """<meta charset="windows-1252"><nav><svg></svg>Home</nav><script>track()</script><h1>Caf\xe9</h1>
    <p>Open <b>dai</b>ly,
       at nine.</p><h2>Prices</h2><table><tr><td>Tea<td>2<tr><td>Cake<td>3</table><pre>a\nb</pre>"""
    assert read("a.html", page.encode("cp1252")) == [
        ("Café", "Open daily, at nine."),
        ("Café > Prices", "Tea | 2\nCake | 3\n\na\nb"),
    ]


def test_pdf_is_placed_by_page():
    assert read("a.pdf", pdf("One.", "", "Three.")) == [("page 1", "One."), ("page 3", "Three.")]


def test_word_gives_headings_tables_and_tracked_insertions():
    document = docx.Document()
    document.add_heading("Leave", 1)
    paragraph = document.add_paragraph("You get ")
    inserted = docx.oxml.OxmlElement("w:ins")
    inserted.append(paragraph.add_run("30 days.")._r)
    paragraph._p.append(inserted)
    document.add_heading("By age", 2)
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("Over 50", "32"), strict=True):
        cell.text = text
    document.save("a.docx")
    assert read("a.docx") == [("Leave", "You get 30 days."), ("Leave > By age", "Over 50 | 32")]


@given(st.lists(st.text("ab é.", min_size=1, max_size=60).map(lambda text: text * 30), max_size=6))
def test_passages_lose_no_text_and_start_on_the_line_that_they_name(paragraphs):
    text = "\n\n".join(["Start.", *paragraphs])
    passages = read("a.txt", text)
    assert "".join("".join(each.split()) for _, each in passages) == "".join(text.split())
    for place, each in passages:
        assert len(each) <= MAX_PASSAGE_CHARACTERS
        assert each.split("\n")[0] in text.split("\n")[int(place.split()[1]) - 1]


def test_a_paragraph_that_fits_stays_whole():
    paragraph = "This is one sentence. " * 50
    assert [text for _, text in read("a.txt", f"{paragraph}\n\n{paragraph}")] == [paragraph.strip()] * 2


def test_each_file_that_cannot_be_read_is_named_and_the_rest_is_searched(folder):
    Path("secret.txt").write_text("Parcels are a secret.")
    files = {"scan.pdf": pdf(""), "bad.pdf": b"no", "bad.docx": b"no", "old.doc": b"x", "latin.txt": b"\xe9"}
    for name, content in (files | {".hidden.md": b"parcels", "~$lock.docx": b""}).items():
        (folder / name).write_bytes(content)
    (folder / "out.txt").symlink_to("../secret.txt")
    os.mkfifo(folder / "pipe.txt")
    (folder / "a\nb.txt").write_text("Parcels.")
    collection = Collection(folder, "off")
    assert sources(collection, "parcels") == ["shipping.txt"]
    faults = dict(fault.split(" is not searched: ") for fault in collection.faults)
    assert faults.keys() == {*files, "out.txt", "pipe.txt", r"'a\nb.txt'"}
    assert "OCR" in faults["scan.pdf"]
    assert "UTF-8" in faults["latin.txt"]
    (folder / "latin.txt").write_text("é")
    collection.search("parcels", 5)
    assert not any("latin" in fault for fault in collection.faults)


def test_pictures_are_named_together(folder):
    for name in ("a.png", "b.JPG"):
        (folder / name).write_bytes(b"x")
    collection = Collection(folder, "off")
    collection.search("parcels", 5)
    assert collection.faults == ["Pictures are not searched: a.png, b.JPG"]


def test_a_missing_reader_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(InputError, match=r"retinue\[documents\]"):
        read("a.pdf", pdf("One."))


def test_only_changed_files_are_read_again(folder, monkeypatch):
    monkeypatch.setattr("retinue.tools.documents.collection._CLOCK_GRAIN_NS", 0)
    collection, reads = Collection(folder, "off"), []
    assert sources(collection, "Mondays") == ["shipping.txt"]
    monkeypatch.setattr(
        "retinue.tools.documents.collection.read_passages",
        lambda path, source: reads.append(source) or read_passages(path, source),
    )
    (folder / "shipping.txt").write_text("Parcels leave on Fridays now.")
    assert (sources(collection, "Mondays"), sources(collection, "Fridays")) == ([], ["shipping.txt"])
    (folder / "shipping.txt").rename(folder / "post.txt")
    assert sources(collection, "Fridays") == ["post.txt"]
    assert reads == ["shipping.txt", "post.txt"]


@given(st.lists(st.tuples(st.sampled_from("xyz"), st.lists(st.sampled_from(["tea", "tea cake", "jam"])))))
def test_an_index_that_was_changed_ranks_as_a_fresh_one(changes):
    changed, fresh, files = PassageIndex(None), PassageIndex(None), {}
    for source, texts in changes:
        files[source] = [Passage(source, number, "", text) for number, text in enumerate(texts)]
        changed.put(source, files[source])
    for source, passages in files.items():
        fresh.put(source, passages)
    assert changed.search("tea and cake", 100) == fresh.search("tea and cake", 100)


def test_keywords_find_other_forms_of_a_word_in_other_languages(folder):
    (folder / "a.txt").write_text("Erstattungen dauern zwei Wochen.")
    (folder / "b.txt").write_text("退款需要两周时间。")
    collection = Collection(folder, "off")
    assert (sources(collection, "Erstattung"), sources(collection, "退款多久")) == (["a.txt"], ["b.txt"])


def test_meaning_finds_a_passage_that_shares_no_word(folder):
    assert sources(Collection(folder, "off"), "Can I get my money back?") == []
    assert sources(Collection(folder), "Can I get my money back?")[0] == "billing/refunds.md"


def test_only_a_model_that_was_asked_for_must_be_there(folder, monkeypatch):
    Path("empty").mkdir()
    with pytest.raises(InputError, match="embedding model"):
        Collection(folder, str(Path("empty").resolve())).search("parcels", 5)
    monkeypatch.setattr("retinue.tools.documents.collection.DEFAULT_MODEL", str(Path("empty").resolve()))
    collection = Collection(folder)
    assert sources(collection, "parcels") == ["shipping.txt"]
    assert collection.faults[0].startswith("Searching by keywords alone.")

"""Reads Markdown, text, HTML, PDF and Word files, and cuts them into passages that know their place."""

import re
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from retinue.errors import InputError, needs_extra

with needs_extra("documents", "`documents`"):
    from semantic_text_splitter import TextSplitter

MAX_FILE_BYTES = 200 * 2**20
MAX_HEADING_CHARACTERS = 120
MAX_PASSAGE_CHARACTERS = 1600
MIN_PASSAGE_CHARACTERS = 300
"""A shorter paragraph is joined with the next."""

_PARAGRAPH_END = re.compile(r"\n[ \t]*\n")
_FRONT_MATTER = re.compile(r"\A---\n(?=[\w-]+:)(.*?)\n---\n", re.DOTALL)
_HTML_UNSEEN = "script, style, noscript, template, svg, nav, [hidden]"
_HTML_PARAGRAPHS = "p, div, pre, table, ul, ol, dl, blockquote, section, article, header, footer, details"
_HTML_LINES = "br, li, tr, dt, dd, summary, caption, figcaption"
_WORD_HEADING = re.compile(r"heading (\d)|title", re.IGNORECASE)
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_pdfium = threading.Lock()  # The library is not thread-safe.


class Passage(NamedTuple):
    source: str
    """The file's path inside the folder."""
    number: int
    """Its position in the file, from 1."""
    place: str
    """Where a person finds it: a page, a line, or the headings above it."""
    text: str
    topic: str = ""
    """The headings above it."""


class _Section(NamedTuple):
    text: str
    headings: str = ""
    page: int = 0
    line: int = 0


class _Block(NamedTuple):
    text: str
    level: int = 0
    """Above 0 for a heading."""
    line: int = 0


def read_passages(path: Path, source: str) -> list[Passage]:
    """The passages of one file. Raises `InputError` with the reason why it has none."""
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InputError("this kind of file is not read. Save it as Markdown, text, HTML, PDF or .docx.")
    try:
        _check_size(path.stat().st_size)
        sections = list(reader(path))
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"it cannot be opened: {error.strerror or error}.") from None
    except Exception as error:  # The parsers' failures share no base class.
        raise InputError(f"it is damaged or has a password ({str(error).rstrip('.')}).") from None
    pieces = [(section, *piece) for section in sections for piece in _pieces(section)]
    if not pieces:
        raise InputError("it holds no text. If it is a scan, run text recognition (OCR) on it.")
    return [
        Passage(source, number, place, text, section.headings)
        for number, (section, place, text) in enumerate(pieces, 1)
    ]


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES // 2**20} MB. Split it up.")


def _pieces(section: _Section) -> Iterator[tuple[str, str]]:
    line, counted = section.line, 0
    for start, text in _cut(section.text):
        line, counted = line + section.text.count("\n", counted, start), start
        places = section.headings, section.page and f"page {section.page}", section.line and f"line {line}"
        yield ", ".join(place for place in places if place) or "start", text


def _cut(text: str) -> Iterator[tuple[int, str]]:
    """Paragraphs, each with its offset. One that is too long is cut at the ends of lines or sentences."""
    start, splitter = 0, TextSplitter(MAX_PASSAGE_CHARACTERS)
    while start < len(text):
        gap = _PARAGRAPH_END.search(text, start + MIN_PASSAGE_CHARACTERS)
        end = gap.end() if gap else len(text)
        yield from ((start + offset, piece) for offset, piece in splitter.chunk_indices(text[start:end]))
        start = end


def _under_headings(blocks: Iterable[_Block]) -> Iterator[_Section]:
    """Gives each stretch of text the headings above it. A heading with nothing below it is its own text."""
    above: list[_Block] = []
    bare: _Section | None = None
    for block in blocks:
        if not block.text.strip():
            continue
        if block.level:
            if bare and block.level <= above[-1].level:
                yield bare
            above = [heading for heading in above if heading.level < block.level] + [block]
        headings = " > ".join(" ".join(each.text.split())[:MAX_HEADING_CHARACTERS] for each in above)
        section = _Section(block.text, headings, line=block.line)
        bare = section if block.level and len(block.text) <= MAX_HEADING_CHARACTERS else None
        if not bare:
            yield section
    if bare:
        yield bare


def _text_of(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.")
    return text


def _read_text(path: Path) -> Iterator[_Section]:
    yield _Section(_text_of(path), line=1)


def _read_markdown(path: Path) -> Iterator[_Section]:
    from markdown_it import MarkdownIt

    # Without its rules, front matter is plain text. With them, its last line would pass for a heading.
    text = _FRONT_MATTER.sub(r"\n\1\n\n", _text_of(path))
    tokens, lines = MarkdownIt().disable("inline").parse(text), text.split("\n")
    blocks, start = [], 0
    for position, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            first, end = token.map
            blocks.append(_Block("\n".join(lines[start:first]), line=start + 1))
            blocks.append(_Block(tokens[position + 1].content, int(token.tag[1]), first + 1))
            start = end
    return _under_headings([*blocks, _Block("\n".join(lines[start:]), line=start + 1)])


def _read_html(path: Path) -> Iterator[_Section]:
    with needs_extra("documents", "Reading HTML"):
        from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(path.read_bytes(), encoding=True)
    if page.body is None:
        return iter(())
    for node in reversed(page.body.css(_HTML_UNSEEN)):
        node.decompose()
    # White space in HTML means nothing, so control characters mark the layout until that is collapsed.
    for node in page.body.css("pre"):
        node.replace_with("\2\2" + node.text().replace("\n", "\2") + "\2\2")
    for selector, mark in ((_HTML_PARAGRAPHS, "\2\2"), (_HTML_LINES, "\2"), ("td + *, th + *", " | ")):
        for node in page.body.css(selector):
            node.insert_before(mark)
    for node in page.body.css(_HTML_PARAGRAPHS):
        node.insert_after("\2\2")
    for node in page.body.css("h1, h2, h3, h4, h5, h6"):
        node.insert_before(f"\1{str(node.tag)[1]}")
        node.insert_after("\0010")
    text = re.sub(r"\n{3,}", "\n\n", re.sub(" ?\2 ?", "\n", " ".join(page.body.text().split())))
    if text.count("\ufffd") > 2:
        raise InputError("it is not in the encoding that it declares. Save it as UTF-8.")
    parts = re.split("\1([0-6])", "\0010" + text)
    blocks = [_Block(part, int(level)) for level, part in zip(parts[1::2], parts[2::2], strict=True)]
    if (title := page.css_first("head > title")) and not page.css_first("h1") and text.strip():
        blocks.insert(0, _Block(title.text(), level=1))
    return _under_headings(blocks)


def _read_pdf(path: Path) -> Iterator[_Section]:
    with needs_extra("documents", "Reading PDF"):
        from pypdfium2 import PdfDocument  # type: ignore[import-untyped]

    with _pdfium, closing(PdfDocument(path)) as document:
        for number, page in enumerate(document, 1):
            with closing(page):
                text = page.get_textpage().get_text_range()
            # The library marks a word that was hyphenated at a line's end. Other line ends are just layout.
            text = re.sub("[\x02\ufffe]", "", text).replace("\r\n", "\n")
            yield _Section(re.sub(r"(?<=[^.!?:\n])\n", " ", text), page=number)


def _read_word(path: Path) -> Iterator[_Section]:
    with needs_extra("documents", "Reading Word files"):
        import docx

    with zipfile.ZipFile(path) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()))
    document = docx.Document(str(path))
    named = {style.style_id: _WORD_HEADING.fullmatch(style.name or "") for style in document.styles}
    levels = {style: int(match[1] or 0) + 1 for style, match in named.items() if match}
    blocks, body = list[_Block](), list[str]()
    for block in _word_blocks(document.element.body, levels):
        if block.level:
            blocks += [_Block("\n\n".join(body)), block]
            body = []
        elif block.text.strip():
            body.append(block.text)
    return _under_headings([*blocks, _Block("\n\n".join(body))])


def _word_blocks(parent: Any, levels: dict[str, int]) -> Iterator[_Block]:
    """Walks the XML, since the library's own text omits tracked insertions and content controls."""
    for element in parent:
        if element.tag == f"{_W}p":
            yield _Block(_word_text(element), levels.get(element.style, 0))
        elif element.tag == f"{_W}tbl":
            rows = (map(_word_text, row.findall(f"{_W}tc")) for row in element.findall(f"{_W}tr"))
            yield _Block("\n".join(" | ".join(cells) for cells in rows))
        else:
            yield from _word_blocks(element, levels)


def _word_text(element: Any) -> str:
    parts = element.iter(*(_W + tag for tag in ("t", "p", "tab", "br", "noBreakHyphen")))
    marks = {f"{_W}t": "", f"{_W}noBreakHyphen": "-"}
    return "".join((part.tag == f"{_W}t" and part.text) or marks.get(part.tag, " ") for part in parts).strip()


READERS: dict[str, Callable[[Path], Iterable[_Section]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _read_markdown),
    **dict.fromkeys((".txt", ".text", ".rst"), _read_text),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
    ".pdf": _read_pdf,
    ".docx": _read_word,
}

"""Gives written values their meaning: variables are filled in, and paths made absolute."""

import os

from retinue.config import symbols, variables
from retinue.config.files import absolute
from retinue.config.report import Report
from retinue.config.shapes import CODE_REFERENCE
from retinue.config.tree import Node


def settle_all(root: Node, report: Report) -> set[Node]:
    """Settle every value in place, and return those that could not be."""
    unsettled = set()
    for keys, node in root.walk():
        if _needs_settling(node):
            unsettled.add(node)
            with report.catching(node, keys):
                settle(node)
                unsettled.remove(node)
    return unsettled


def _needs_settling(node: Node) -> bool:
    if isinstance(node.value, str):
        return "${" in node.value or node.shape.is_path or _is_code(node) or node.shape.may_be_path
    return isinstance(node.value, os.PathLike)


def settle(node: Node) -> None:
    """`node.text` goes on saying how to get the same value again, from any directory."""
    if isinstance(node.value, os.PathLike):
        node.value = node.text = str(absolute(node.value, node.place.folder))
        node.is_literal = True
    if not node.is_literal:
        node.value = variables.expand(node.value)
    if node.value == "":
        _leave_unsaid(node)
    elif node.shape.is_path or (node.shape.may_be_path and _reads_as_a_path(node)):
        node.value = node.text = str(absolute(node.value, node.place.folder))
        node.is_literal = True
    elif _is_code(node) and ":" in node.value:
        node.value = node.text = symbols.locate(node.value, node.place.folder)
        node.is_literal = True


def _is_code(node: Node) -> bool:
    return node.shape.is_code or (node.shape.may_be_code and bool(CODE_REFERENCE.fullmatch(node.value)))


def _reads_as_a_path(node: Node) -> bool:
    return node.value.startswith((".", "~")) or os.path.lexists(node.place.folder / node.value)


def _leave_unsaid(node: Node) -> None:
    # An empty key stays, or another server's key would be inherited in its place.
    if not node.shape.is_secret and not node.shape.is_free and type(None) in node.shape.scalars:
        node.value = None

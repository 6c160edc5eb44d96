"""What the form of an English request says for certain. Other languages are left to the model."""

import operator
import re
from collections.abc import Callable

_CONDITION = re.compile(
    r"\b(if|unless|provided|providing|otherwise|assuming|(as|so) long as|in case|only when)\b"
    r"|(^|[.,;] )should\b",
    re.IGNORECASE,
)
_QUESTION = re.compile(
    r"(and |so |but )?((on|in|at|to|for|by|from) )?(who\w*|what|which|when|where|why|how)\b.*\?"
    r"|(and |so |but )?(is|are|was|were|do|does|did|has|have|can|could|will|would|should)\b.*\?",
    re.IGNORECASE,
)
_POLITE_ORDER = re.compile(
    r"\b((can|could|would|will|may|shall) (you|we|i|someone)|please|mind|how about|why not|possible|able)\b"
    r"|^(have|do) (?!you|we|i\b|they)",
    re.IGNORECASE,
)
_PROHIBITION = re.compile(
    r"(^|(?<=[,;] )|\b(but|and) )(please )?(don\Wt|do not|never|no need to) (?!forget|hesitate)"
    r"((?! but | just )[^,;])*",
    re.IGNORECASE,
)
_OWN_DATA = re.compile(r"(?<!how )(?<!why )\b(do|did|have|are|is|was|were) (we|our)\b[^.!]*\?", re.IGNORECASE)
_FOCUS = re.compile(
    r"\b(?:what|who)(?:\Ws| is| are| was) (?:the|his|her|its|their|[\w -]+\Ws) "
    r"([a-z]+(?: [a-z]+)?)(?=\?| (?:of|for|on|in)\b)"
    r"|\bhow (?:much|many) (?!more|less|fewer|money|\w+er\b)([a-z]+) "
    r"(?:is|are|was|were|do|does|did|has|have)\b",
    re.IGNORECASE,
)
_CHOICE = re.compile(r"\b(which|who)\b.*\b(more|less|fewer|most|\w+er|\w+est)\b.* or ", re.IGNORECASE)
_ENGLISH = re.compile(r"\b(the|to|for|of|what|who|how|which|when|is|are|and|with|please|it)\b", re.IGNORECASE)
_STATEMENT = re.compile(
    r"(I|We|He|She|They|It|There|My|Our|His|Her|The|This|That|An?)\b"
    r"|([A-Z][\w'-]* )+(is|are|was|were|has|have|had|may|might)\b"
)
_WISH = re.compile(
    r"\b(want|need|like|wish|ask|request|must|should|ought|please|ha(s|ve) to|is to|so|let)|[,:;]",
    re.IGNORECASE,
)
_COMPARISONS = {
    r"at least|no (less|fewer) than": operator.ge,
    r"at most|no more than": operator.le,
    r"over|above|exceeds?|(more|greater|higher|larger) than|>": operator.gt,
    r"under|below|(less|fewer|lower|smaller) than|<": operator.lt,
}
_COMPOUND = re.compile(r"\b(not|never|and|or|than the)\b|n\Wt\b", re.IGNORECASE)


def asks_about_own_data(request: str) -> bool:
    """As "How much do we charge?" does. No general knowledge can answer that."""
    return bool(_OWN_DATA.search(request))


def unanswered(request: str, found: str) -> str | None:
    """What a question asks for by name, as in "Who is the author of ...?", if `found` has no word of it."""
    focus = _FOCUS.search(request)
    wanted = focus and (focus[1] or focus[2])
    return (
        wanted if wanted and not any(word[:4] in found.lower() for word in wanted.lower().split()) else None
    )


def asks_to_compare(request: str) -> bool:
    return bool(_CHOICE.search(request))


def asks_for_id(request: str, parameter: str) -> bool:
    """As "Which truck has it?" does for `truck_id`."""
    kind = re.split(r"_|(?<=[a-z])(?=[A-Z])", parameter)[0]
    which = rf"\b(which|what|list|show)( \w+)? {re.escape(kind[:4])}"
    its_id = rf"\b(ids?|codes?|references?|{re.escape(kind)} numbers?)\b"
    return bool(re.search(f"{which}|{its_id}", request, re.IGNORECASE))


def comparison(condition: str) -> tuple[Callable[[float, float], bool], float] | None:
    """The test and the limit of a condition that is one comparison, such as "it weighs over 500 kg"."""
    for words, holds in () if _COMPOUND.search(condition) else _COMPARISONS.items():
        if found := re.search(
            rf"(?<!\w)(?:{words}) [$£€]?(?P<limit>\d+(,\d{{3}})*(\.\d+)?)", condition, re.I
        ):
            return holds, float(found["limit"].replace(",", ""))
    return None


def later_clauses(request: str) -> list[str]:
    """The last few parts after an "and", a "then" or a full stop that are long enough to be an order."""
    _, *clauses = re.split(r",? (?:and then|and|then) |(?<=[a-z\d][.;!]) (?:Then,? )?", request)
    return [clause[0].upper() + clause[1:] for clause in clauses if len(clause.split()) > 1][-2:]


def may_order_several(request: str) -> bool:
    """False for a single plain English clause."""
    return not is_english(request) or bool(
        re.search(r"[,;&]|[.!?] |\b(and|then|too|also|plus|both)\b", request)
    )


def is_english(request: str) -> bool:
    return bool(_ENGLISH.search(request))


def has_condition(request: str) -> bool:
    return bool(_CONDITION.search(request))


def orders_in(request: str) -> str:
    """What could order a change: "Can you pay it?", but not "Can it be paid?" or "Do not pay it"."""
    sentences = re.split(r"(?<=[.?!])\s+", request.strip())
    others = [text for text in sentences if not _QUESTION.fullmatch(text) or _POLITE_ORDER.search(text)]
    if others != sentences:  # Beside a question, a statement is only its background.
        others = [text for text in others if not _STATEMENT.match(text) or _WISH.search(text)]
    kept = [_PROHIBITION.sub("", text) for text in others]
    return request if kept == sentences else " ".join(kept).strip()

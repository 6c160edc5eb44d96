"""What the form of an English request says for certain. Other languages are left to the model."""

import re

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
    r"([a-z]+(?: [a-z]+)?)(?=\?| (?:of|for|on|in)\b)",
    re.IGNORECASE,
)


def asks_about_own_data(request: str) -> bool:
    """As "How much do we charge?" does. No general knowledge can answer that."""
    return bool(_OWN_DATA.search(request))


def unanswered(request: str, found: str) -> str | None:
    """What a question asks for by name, as in "Who is the author of ...?", if `found` has no word of it."""
    focus = _FOCUS.search(request)
    is_missing = focus and not any(word[:4] in found.lower() for word in focus[1].lower().split())
    return focus[1] if focus and is_missing else None


def has_condition(request: str) -> bool:
    return bool(_CONDITION.search(request))


def orders_in(request: str) -> str:
    """What could order a change: "Can you pay it?", but not "Can it be paid?" or "Do not pay it"."""
    sentences = re.split(r"(?<=[.?!])\s+", request.strip())
    kept = [
        _PROHIBITION.sub("", text)
        for text in sentences
        if not _QUESTION.fullmatch(text) or _POLITE_ORDER.search(text)
    ]
    return request if kept == sentences else " ".join(kept).strip()

"""Compare replies as text."""

import re
import unicodedata
from collections import Counter

from ._json import answer_field
from ._reply import printed_first, visible
from ._scorer import comparing
from ._statements import find_answers

_OUTER = " .,;:!?*_`\"'“”‘«»„。，、「」『』《》¿¡…"
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_MARKED = "\u0300-\u036f\u0900-\u0963\u0966-\u0eff"  # accents and vowel signs, which \w leaves out
_TOKEN = re.compile(
    rf"[{_UNSPACED}]|(?:(?<!\w)-(?=\d))?"
    rf"(?:[^\W_{_UNSPACED}]|[{_MARKED}]|(?<=\d)\.(?=\d))++[+#]*+"
)
_QUOTED = re.compile(r"""(["'`])(.*)\1""")
_EMPTY_TEXT = '""'


def read_exact(reply: str) -> str | None:
    """The answer that `reply` states, or else all of it, without case, extra spaces or outer punctuation."""
    return _stated(reply) or None


@printed_first
def _stated(reply: str) -> str | None:
    """Empty for an answer field that is blank."""
    for statement in find_answers(reply).statements:
        if statement.enclosed or _normalise(statement.text):
            return _canonical(statement.text)
    text = visible(reply)
    field = answer_field(text)
    return None if field and field.value is None else _canonical(text) or None


def _canonical(text: str) -> str:
    """An answer that is all punctuation keeps it, apart from the quotes around it."""
    if normalised := _normalise(text):
        return normalised
    marks = " ".join(text.split())
    quoted = _QUOTED.fullmatch(marks)
    return (quoted[2].strip() or _EMPTY_TEXT) if quoted else marks


def _same(given: str, expected: str) -> bool:
    return (given or _EMPTY_TEXT) == expected


def _normalise(text: str) -> str:
    # Unicode normalisation is quadratic in a run of combining marks, so it is given short pieces.
    text = re.sub(r"\S{1,256}", lambda piece: unicodedata.normalize("NFC", piece[0]), text.casefold())
    text = " ".join(text.split()).rstrip(_OUTER)
    inner = text.lstrip(_OUTER)
    if re.search(r"(?<!\.)\.$", text.removesuffix(inner)[-2:]):
        return "." + inner  # .5 is not 5
    return inner[1:-1] if re.fullmatch(r"\([^(),]+\)", inner) else inner


@printed_first
def _tokens(text: str) -> Counter[str] | None:
    words = _TOKEN.findall(re.sub(r"'|(?<=\d),(?=\d{3}\b)", "", _normalise(visible(text))))
    return Counter([word for word in words if word not in ("a", "an", "the")] or words) or None


def _overlap(given: Counter[str], expected: Counter[str]) -> float:
    return 2 * (given & expected).total() / (given.total() + expected.total())


exact = comparing("exact", _stated, _same, needs="some text", reader="exact", read_expected=read_exact)
f1 = comparing("f1", _tokens, _overlap, needs="some words", reader=None)

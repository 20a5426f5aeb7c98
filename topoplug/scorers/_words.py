"""Compare replies as text."""

import operator
import re
import unicodedata
from collections import Counter

from ._reply import statements, visible
from ._scorer import comparing

_OUTER = " .,;:!?*_`\"'“”‘«»„。，、「」『』《》¿¡…"
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(
    rf"[{_UNSPACED}]|(?:(?<!\w)-(?=\d))?(?:(?![{_UNSPACED}])[^\W_]|(?<=\d)\.(?=\d)|[^\x00-\xff\w\u2000-\u303f，])++[+#]*+"
)


def read_exact(reply: str) -> str | None:
    """The answer that `reply` states, or else all of it, without case, extra spaces or outer punctuation."""
    text = visible(reply)
    return _normalise(next(filter(_normalise, statements(text)), text)) or " ".join(text.split()) or None


def _normalise(text: str) -> str:
    # Unicode normalisation is quadratic in a run of combining marks, so it is given short pieces.
    text = re.sub(r"\S{1,256}", lambda piece: unicodedata.normalize("NFC", piece[0]), text.casefold())
    text = " ".join(text.split()).rstrip(_OUTER)
    inner = text.lstrip(_OUTER)
    if text.removesuffix(inner).endswith(".") and not text.removesuffix(inner).endswith(".."):
        return "." + inner  # .5 is not 5
    return inner[1:-1] if re.fullmatch(r"\([^(),]+\)", inner) else inner


def _tokens(text: str) -> Counter[str] | None:
    words = _TOKEN.findall(_normalise(visible(text)).replace("'", "").replace(",", ""))
    return Counter([word for word in words if word not in ("a", "an", "the")] or words) or None


def _overlap(given: Counter[str], expected: Counter[str]) -> float:
    return 2 * (given & expected).total() / (given.total() + expected.total())


exact = comparing("exact", read_exact, operator.eq, needs="some text", reader="exact")
f1 = comparing("f1", _tokens, _overlap, needs="some words", reader=None)

"""Whether a number is only part of an answer: of a formula, a range, a list or a hedge."""

import re
from itertools import pairwise

from ._numerals import NUMBER, spelled, written

_CONTEXT = 120
"""Characters read on each side of the number."""
_SPACES = re.compile(" {2,}")

_FUNCTION = r"(?:sqrt|cbrt|log|ln|exp|(?:arc)?(?:sin|cos|tan|cot|csc)h?|pi)(?![a-z])"
_GREEK = "alpha|beta|gamma|delta|epsilon|zeta|theta|lambda|pi|rho|sigma|tau|phi|psi|omega"
_COMMAND = rf"\\(?:[dtc]?frac|sqrt|binom|log|ln|exp|sin|cos|tan|cot|sec|csc|arc|infty|[lr](?:floor|ceil)|{_GREEK})"
_SYMBOL = rf"(?:[√∛∞α-λπ-ω]|{_COMMAND}|{_FUNCTION})"
_LETTER = r"(?:(?!a[ ][a-z])[a-z](?![A-Za-z']|\.[a-z])|[A-Z](?![\w']|[ ][a-z]))"
_OPERAND = rf"(?:[({{|]*+[-$]?(?:\.?\d|{_SYMBOL}|\\[a-z]|{_LETTER}))"
_TIMES = r"(?:[×÷·±∓]|\\(?:times|cdot|div|pm|mp|over|choose)(?![a-z]))"
_BOUND = r"(?:[≤≥≠]|[<>!]=|\\(?:[lg]eq?|neq?|[lg]t)(?![a-z]))"

_CONTINUES = re.compile(
    rf"""
    (?:\^|\*\*(?=[-(]?\d))(?!\{{?(?:\\circ|o\b|th|st|nd|rd)) | [²³⁰¹⁴-⁹]   # a power, but not degrees
  | [)}}]*+[ ]?(?:[-+*]|{_TIMES})[ ]?{_OPERAND}(?<!\d-[a-z])           # 1 - 1/e
  | [)}}]*+[ ]?/[ ]?(?:[(\d]|{_SYMBOL}|[abcenxyz]\b)                   # 1/e, but not $5/h
  | [ ][a-z]++[ ]\+[ ]\$?\d | [ ](?:x|plus|minus|times|divided[ ]by)[ ]\$?\d
  | [ ]?{_SYMBOL} | [ ]?(?:{_BOUND}|[<>])[ ]?{_LETTER}
  | (?:[abeinyz]|xy|x(?![ ][a-z]{{2}}))(?![A-Za-z]|\.m)                # 2x and 3i, but not "2x faster" or 5kg
  | [ ][einxyz](?:\^|\W*$) | [a-z]\^[a-z] | [ ]?[a-z][ ]?\+[ ]?{_OPERAND}  # 3 e^2, but not 3 m^2
  | [a-z]?\|[a-z] | [a-z]?\|\W*$                                          # an absolute value
  | \([^()]*?[-+*/^] | \([\da-z]\) | [ ]\([ ]?{_SYMBOL} | [ ]\([^()]*+\)\^  # 2(x + 1)
  | ![ ]?[-+*/×] | \)\^                                                # 5! / 2
  | [:~]\d | [ ](?:hours?|minutes?|feet|ft)[ ]\d++[ ](?:min|sec|in)    # 3:30, and 3 hours 30 minutes
    """,
    re.X,
)
_CONTINUED = re.compile(
    rf"""(?:
        (?:[\d)}}!%π]|(?<![A-Za-z'])[a-z]|\\[a-z]+|\bpi)[ ]?(?:[-*]|\*\*(?<=[\da-z)]\*\*))[ ]?  # e - 1
      | [\w)}}!%][ ]?[+/][ ]? | \d[ ](?:x|plus|minus|times|divided[ ]by)[ ]
      | (?:{_TIMES}|{_BOUND}|\+/?-|\^|(?<![A-Za-z</])[a-z][ ]?[<>])[ ]?
      | (?:[√∛]|{_COMMAND}|(?<![A-Za-z]){_FUNCTION})(?:_\w+)?[ ]?
    )[({{]*\$?$
    | \d[ ](?:hours?|minutes?|feet|ft)[ ]$
    | (?:^|\bis[ ])(?i:greater|less|more|fewer)[ ]than[ ]\$?$
    """,
    re.X,
)
_MATRIX = re.compile(r"\\begin\{[a-zA-Z]?matrix")
_CLOCK = re.compile(r"\d:\d\d?")
_SUBTRACTED_FROM = re.compile(r"(?:(?<![A-Za-z'])[b-z]|[}π]|\\pi) ?$")
_OWNS_BRACKET = re.compile(rf"(?:[√∛^_}}\]]|{_COMMAND}|(?<![A-Za-z]){_FUNCTION}(?:_?\w+)?|(?<![A-Za-z\\])[A-Za-z])$")

_UNIT = r"(?: ?(?!(?:and|or|to)\b)[a-z°]{1,20}+\b){0,3}"
_JOIN = re.compile(
    rf"[*$]*+(?P<unit>{_UNIT})[*$\"']*+ ?"
    r"(?:[,(]? ?(?P<hedge>and/or\b|or\b|或者?|还是)|(?P<addition>and\b|&|和|与|、)|(?P<range>to\b|到|至)"
    r"|[,;，](?: and\b)?|(?<=\A ))"
    r"(?: (?:maybe|perhaps|possibly|else|about))? ?[*$€£¥₹]*+"
    r"(?:[a-z](?:_?\{?\d\}?)? ?= ?)?"
    r"[*$€£¥₹\"']*+(?:-?(?:\\sqrt\{|√|sqrt\())?"
)
_NEXT_UNIT = re.compile(rf"[*$]*+(?P<unit>{_UNIT})")
_ITEM_END = re.compile(r"[*$]*+ ?(?:[.,;，。)\]}\\√π\"']|(?:and|or|respectively)\b|$)")
_OWN_CLAUSE = re.compile(r"[*$]*+(?: [a-z]++)? ?(?:[-+*/×=]\W|(?:is|are|was|were|would|will|remains?)\b)")
_ALTERNATIVE = re.compile(r"[*$]*+(?:,? (?:or|and|to) (?:maybe |perhaps )?|, ?(?=[-\\√π∞]))")
_LONE_SYMBOL = re.compile(rf"[-$]*+{_SYMBOL}")


def is_partial(number: re.Match[str]) -> bool:
    """Whether a match of `NUMBER` cannot be taken as an answer by itself."""
    start = max(0, number.start() - _CONTEXT)
    before = _SPACES.sub(" ", number.string[start : number.start()])
    after = _SPACES.sub(" ", number.string[number.end() : number.end() + _CONTEXT])
    if _CONTINUES.match(after) or _CONTINUED.search(before) or _is_argument(before):
        return True
    if _CLOCK.fullmatch(before[-2:] + number[0]):  # the end of a time or a ratio
        return True
    if number[0].startswith("-") and _SUBTRACTED_FROM.search(before):
        return True
    return offers_another(after) or _is_listed(number, start)


def offers_another(after: str) -> bool:
    """Whether the text after a number goes on to a second answer that has no digits: "or six", "and π"."""
    joiner = _ALTERNATIVE.match(after)
    if not joiner:
        return False
    rest = after[joiner.end() :]
    words = spelled(rest)
    return bool(_LONE_SYMBOL.match(rest) or (words and (" or " in joiner[0] or _ITEM_END.match(words[1]))))


def _is_argument(before: str) -> bool:
    """Whether a bracket is still open that belongs to a root, a fraction, a power, a function or a matrix."""
    opened = []
    for bracket in re.finditer(r"[(){}]", before):
        if bracket[0] in "({":
            opened.append(bracket.start())
        elif opened:
            opened.pop()
    return _is_in_matrix(before) or any(_OWNS_BRACKET.search(before, 0, position) for position in opened)


def _is_in_matrix(before: str) -> bool:
    return bool(_MATRIX.search(before.rpartition("\\end")[2]))


def _is_listed(number: re.Match[str], start: int) -> bool:
    earlier = list(NUMBER.finditer(number.string, start, number.start()))
    later = NUMBER.search(number.string, number.end(), number.end() + _CONTEXT)
    neighbours = [*earlier[-1:], number, *([later] if later else [])]
    return any(_are_rivals(first, second) for first, second in pairwise(neighbours))


def _are_rivals(first: re.Match[str], second: re.Match[str]) -> bool:
    """Whether two numbers in a row are two answers, and not an answer and a remark on it."""
    join = _JOIN.fullmatch(_SPACES.sub(" ", first.string[first.end() : second.start()]))
    if not join or _is_restated(first, second):
        return False
    after = first.string[second.end() : second.end() + _CONTEXT]
    next_unit = _NEXT_UNIT.match(after)
    units = join["unit"].split()[:1], next_unit["unit"].split()[:1] if next_unit else []
    converted = all(units) and units[0] != units[1]
    if join["hedge"]:
        return not converted  # 90 minutes or 1.5 hours
    if join["range"]:
        return not join["unit"] and not first.string[: first.start()].rstrip(" $").endswith("from")
    if join["addition"]:
        return not _OWN_CLAUSE.match(after)
    return not converted and bool(all(units) or _ITEM_END.match(after))


def _is_restated(first: re.Match[str], second: re.Match[str]) -> bool:
    """As in "1/2 or 0.5" and "50% or 0.5"."""
    values = [(written(number) or 0) / (100 if number["percent"] else 1) for number in (first, second)]
    return values[0] == values[1]

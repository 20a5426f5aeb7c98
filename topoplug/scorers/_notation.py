"""Rewrites rarer ways of writing a number into those that `NUMBER` reads."""

import re
from collections.abc import Callable

from ._numerals import spelled

_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_CHINESE_DIGITS = str.maketrans("零一二三四五六七八九", "0123456789")
_CHINESE = r"[零一二两三四五六七八九十百千万]{1,20}+"
_WHOLE = rf"(?<![\d.])(\d{{1,20}}+|{_CHINESE})"
_SUFFIXES = {"k": "thousand", "K": "thousand", "M": "million", "B": "billion", "bn": "billion"}
_SMALL = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"


def _whole(text: str) -> str:
    words = spelled(text)
    return str(words[0]) if words else text


def _recurring(match: re.Match[str]) -> str:
    whole, fixed, repeated = match.groups()
    return f"{int(whole + fixed + repeated) - int(whole + fixed)}/{'9' * len(repeated)}{'0' * len(fixed)}"


def _chinese_fraction(match: re.Match[str]) -> str:
    top = _whole(match[2])
    return f"{top}%" if match[1] == "百" else f"{top}/{_whole(match[1])}"


_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\{,\}|(?<=\d)_(?=\d{3}(?!\d))", ","),
    (r"(?<=\d)_(?:\d{1,2}\b|\{\d{1,2}\})", ""),  # a base is ignored, as a unit is
    (r"\b(?:USD|EUR|GBP|RMB|CNY|INR|Rs\.?)(?=\d)", ""),
    (r"\b(?:US|HK|NZ|NT|AU|CA|[ACRS])\$ ?(?=\d)|[₩₽₺₫₱₪฿₴₦]", "$"),
    (r"([$€£¥₹]\d[\d.,]{0,20}+)([kKMB]|bn)\b", lambda match: f"{match[1]} {_SUFFIXES[match[2]]}"),
    (r"(\{|= ?)- (?=\d|\\[dtc]?frac)", r"\1-"),
    (r"10([⁻⁰¹²³⁴-⁹]{1,4})", lambda match: "10^" + match[1].translate(_SUPERSCRIPTS)),
    (r"\\[dtc]?frac ?\{ ?([^{}]{1,40}?) ?\} ?\{ ?([^{}]{1,40}?) ?\}", r"\\frac{\1}{\2}"),
    (r"(?<=\d) ?\\over ?(?=\d)", "/"),
    (r"(?<!\d)(\d{1,20}+)\.(\d{0,20}+)\\(?:overline|bar|dot)\{(\d{1,20}+)\}", _recurring),
    (r"(?<=\d):00\b(?!:)", ""),
    (rf"(?i)(?<![\w.,-])(\d{{1,20}}+|{_SMALL}) and a half\b", lambda match: f"{_whole(match[1])}.5"),
    (rf"{_WHOLE}分之(\d{{1,20}}+(?:\.\d{{1,20}}+)?|{_CHINESE})", _chinese_fraction),
    (
        rf"({_CHINESE})点([零一二三四五六七八九]{{1,20}}+)(?![十分刻点])",
        lambda match: f"{_whole(match[1])}.{match[2].translate(_CHINESE_DIGITS)}",
    ),
    (r"(?<![\d.])(\d{1,4})万(?:(\d{4})|(\d)千?)(?![\d百千])", lambda match: match[1] + (match[2] or match[3] + "000")),
]
_COMPILED = [(re.compile(pattern), replacement) for pattern, replacement in _RULES]


def standard(text: str) -> str:
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return text

"""Finds the chat models and the prompts inside a user's runnable, without running it.

It follows LangChain's and LangGraph's own objects, and what the user's functions close over or name. Of the user's own
lists, dicts and objects it reads little, since they may change as the agent works.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import getattr_static
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

MOST_PARTS = 20_000
_LIBRARIES = ("langchain", "langgraph", "langsmith", "topoplug")
_HOLDERS = {"PregelNode", "AgentMiddleware"}


@dataclass
class Contents:
    models: list[BaseChatModel] = field(default_factory=list)
    prompts: set[str] = field(default_factory=set)


def contents_of(runnable: Runnable[Any, Any]) -> Contents:
    found = Contents()
    visited: dict[int, object] = {}
    waiting: list[object] = [runnable]
    while waiting and len(visited) < MOST_PARTS:
        part = waiting.pop()
        if id(part) in visited:
            continue
        visited[id(part)] = part
        if isinstance(part, BaseChatModel):
            found.models.append(part)
        else:
            found.prompts.update(_prompts_in(part))
            waiting += _parts_of(part)
    return found


def _prompts_in(part: object) -> list[str]:
    if isinstance(part, SystemMessage):
        return [str(part.text)]
    if isinstance(part, BasePromptTemplate):
        return [getattr(part, "template", ""), *filter(_is_prose, part.partial_variables.values())]
    if isinstance(part, BaseTool):
        return [f"{part.name}: {part.description}"]
    if isinstance(part, dict) and _is_system_message(part):
        return [str(part.get("content"))]
    if _is_function(part) and not _is_library(part):
        texts = [*_held_by(part), *_constants(part.__code__)]
        return [str(text) for text in texts if _is_prose(text) and text != part.__doc__]
    return []


def _is_function(part: object) -> TypeGuard[FunctionType | MethodType]:
    return isinstance(part.__func__ if isinstance(part, MethodType) else part, FunctionType)


def _is_prose(value: object) -> bool:
    """A key or an address differs between training and serving, and shapes no reply."""
    return isinstance(value, str) and (" " in value or not value.isascii())


def _parts_of(part: object) -> list[object]:
    if isinstance(part, MethodType) and _is_library(part):
        return [part.__func__, part.__self__]
    if _is_function(part):
        held = _held_by(part)
        return held if _is_library(part) else _unchanging(held)
    if isinstance(part, partial):
        return [part.func, *part.args, *part.keywords.values()]
    if isinstance(part, ChatPromptTemplate):
        return [getattr(message, "prompt", message) for message in part.messages]
    if isinstance(part, list | tuple):
        return list(part)
    if isinstance(part, Mapping):
        return list(part.values())
    if isinstance(part, BasePromptTemplate):
        return []
    kinds = type(part).__mro__
    if Runnable in kinds or any(kind.__name__ in _HOLDERS for kind in kinds):
        values = vars(part).values()
        return list(values) if _is_library(type(part)) else _unchanging(values)
    if callable(part) and isinstance(part.__call__, MethodType) and not _is_library(type(part)):
        return [part.__call__]
    return []


def _unchanging(values: Iterable[object]) -> list[object]:
    """All but the user's lists and dicts, of which only a system message, or one that opens a list, is kept."""
    kept = []
    for value in values:
        first = value[0] if isinstance(value, list) and value else value
        if not isinstance(value, list | dict) or _is_system_message(first):
            kept.append(first)
    return kept


def _is_system_message(value: object) -> bool:
    return isinstance(value, SystemMessage) or (isinstance(value, dict) and value.get("role") == "system")


def _held_by(function: FunctionType | MethodType) -> list[object]:
    """What it closes over and has as defaults; and, if it is the user's, the globals and attributes that it names."""
    held = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            held.append(cell.cell_contents)
    if _is_library(function):
        return held
    names = function.__code__.co_names
    plain: Any = getattr(function, "__func__", function)
    held += map(plain.__globals__.get, names)
    owners = [value for value in held if isinstance(value, ModuleType)]
    if isinstance(function, MethodType):
        owners.append(function.__self__)  # type: ignore[arg-type]
    held += [getattr_static(owner, name, None) for owner in owners for name in names]
    return [value for value in held if not isinstance(value, FunctionType) or not _is_installed(value, function)]


def _constants(code: CodeType) -> Iterator[object]:
    waiting: list[object] = [code]
    while waiting:
        constant = waiting.pop()
        if isinstance(constant, CodeType | tuple):
            waiting += constant.co_consts if isinstance(constant, CodeType) else constant
        else:
            yield constant


def _package(value: FunctionType | MethodType | type) -> str:
    return (value.__module__ or "").partition(".")[0]


def _is_installed(callee: FunctionType, caller: FunctionType | MethodType) -> bool:
    """Whether `callee` is another package's, whose words would change with its version."""
    return _package(callee) != _package(caller) and "site-packages" in callee.__code__.co_filename


def _is_library(value: FunctionType | MethodType | type) -> bool:
    return _package(value).startswith(_LIBRARIES) or _package(value) in sys.stdlib_module_names

"""Finds the chat models and the prompts inside a user's runnable, without running it.

It follows LangChain's and LangGraph's own objects, and what the user's functions close over or name. The user's own
lists, dicts and objects are left alone, since they may change as the agent works.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.prompts import BasePromptTemplate, ChatPromptTemplate, StringPromptTemplate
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
    if isinstance(part, StringPromptTemplate):
        return [getattr(part, "template", "")]
    if isinstance(part, BaseTool):
        return [f"{part.name}: {part.description}"]
    if isinstance(part, FunctionType) and not _is_library(part):
        texts = [*_held_by(part), *_constants(part.__code__)]
        # Only prose: a key or an address differs between training and serving, and shapes no reply.
        return [text for text in texts if isinstance(text, str) and " " in text and text != part.__doc__]
    return []


def _parts_of(part: object) -> list[object]:
    if isinstance(part, FunctionType):
        held = _held_by(part)
        return held if _is_library(part) else [value for value in held if not isinstance(value, list | dict)]
    if isinstance(part, MethodType):
        return [part.__func__, part.__self__]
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
        return [value for value in values if _is_library(type(part)) or not isinstance(value, list | dict)]
    return []


def _held_by(function: FunctionType) -> list[object]:
    """What a function closes over and has as defaults; and, if it is the user's, the globals that it names."""
    held = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            held.append(cell.cell_contents)
    if not _is_library(function):
        named = (function.__globals__.get(name) for name in function.__code__.co_names)
        held += [value for value in named if not isinstance(value, FunctionType) or _same_package(value, function)]
    return held


def _constants(code: CodeType) -> Iterator[object]:
    waiting: list[object] = [code]
    while waiting:
        constant = waiting.pop()
        if isinstance(constant, CodeType | tuple):
            waiting += constant.co_consts if isinstance(constant, CodeType) else constant
        else:
            yield constant


def _package(value: FunctionType | type) -> str:
    return (value.__module__ or "").partition(".")[0]


def _same_package(first: FunctionType, second: FunctionType) -> bool:
    return _package(first) == _package(second)


def _is_library(value: FunctionType | type) -> bool:
    return _package(value).startswith(_LIBRARIES) or _package(value) in sys.stdlib_module_names

"""What an error means: whether a later try could cure it, and how long to wait."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum
from typing import Any

from langchain_core import exceptions as langchain

from ..sandbox import SandboxError

MOST_CAUSES = 8


class Fault(Enum):
    OUTAGE = "a server error, a timeout or a broken reply"
    RATE_LIMIT = "a rate limit"
    UNREACHABLE = "no connection"
    KEY = "a rejected key"
    BILLING = "an account with no credit"
    NO_MODEL = "an unknown model"
    OVERFLOW = "a prompt too long for the context"
    REFUSAL = "a refusal or a content filter"
    REJECTED = "a request that the provider will not take"
    RAISED = "any other exception"

    @property
    def is_transient(self) -> bool:
        """A later try could succeed."""
        return self in (Fault.OUTAGE, Fault.RATE_LIMIT, Fault.UNREACHABLE)

    @property
    def is_fatal(self) -> bool:
        """No call will succeed until somebody mends the set-up."""
        return self in (Fault.KEY, Fault.BILLING, Fault.NO_MODEL)

    @property
    def is_lasting(self) -> bool:
        """The same question would meet it again."""
        return not (self.is_transient or self.is_fatal)


_OVERFLOW = re.compile(
    "context length|longer than the maximum model length"  # vLLM: a prompt, or a prompt and its reply limit
    "|max_tokens must be at least 1, got 0"  # vLLM: a prompt that fills the context exactly
    "|cannot be greater than max_model_len"  # vLLM: the reply limit alone
    "|exceeds the available context size"  # llama.cpp
)

# Providers give these the status of something else: 400 for a bad key, 403 for a flagged question, 429 for no credit.
_BY_WORDS = {
    Fault.REFUSAL: re.compile(
        r"requires moderation|\bflagged\b|content[ _](?:management )?(?:policy|filter)|usage policy|guardrail.*block",
        re.IGNORECASE,
    ),
    Fault.BILLING: re.compile("insufficient_quota|credit balance is too low"),  # OpenAI; Anthropic
    Fault.KEY: re.compile("API key (?:not valid|expired)"),  # Gemini
}

_BY_CLASS: dict[type[BaseException], Fault] = {
    langchain.ModelRefusalError: Fault.REFUSAL,
    langchain.ModelAuthenticationError: Fault.KEY,
    langchain.ModelPermissionDeniedError: Fault.KEY,
    langchain.ModelNotFoundError: Fault.NO_MODEL,
    langchain.ModelInvalidRequestError: Fault.REJECTED,
    langchain.ModelRateLimitError: Fault.RATE_LIMIT,
    langchain.ModelConnectionError: Fault.UNREACHABLE,
    ConnectionError: Fault.UNREACHABLE,
    TimeoutError: Fault.OUTAGE,
    MemoryError: Fault.OUTAGE,
    SandboxError: Fault.OUTAGE,
}

# Classes of libraries that may not be installed.
_BY_CLASS_NAME = {
    "ConnectError": Fault.UNREACHABLE,  # httpx
    "ConnectionError": Fault.UNREACHABLE,  # botocore, requests
    "ClientConnectionError": Fault.UNREACHABLE,  # aiohttp
    "TransportError": Fault.OUTAGE,  # httpx
    "HTTPClientError": Fault.OUTAGE,  # botocore
    "Timeout": Fault.OUTAGE,  # requests
    "ProtocolError": Fault.OUTAGE,  # urllib3
    "ReadTimeoutError": Fault.OUTAGE,  # urllib3
    "ClientPayloadError": Fault.OUTAGE,  # aiohttp
    "OutOfMemoryError": Fault.OUTAGE,  # torch
    "ContentFilterFinishReasonError": Fault.REFUSAL,  # openai
}

_BY_STATUS = {
    401: Fault.KEY,
    402: Fault.BILLING,
    403: Fault.KEY,
    404: Fault.NO_MODEL,
    408: Fault.OUTAGE,
    424: Fault.OUTAGE,  # Bedrock: the model failed
    429: Fault.RATE_LIMIT,
}

# An error that comes after the status 200 has only a type, or a code in its text.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "validationException": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "throttlingException": 429,
}
_CODE_IN_TEXT = re.compile(r"""\bcode['"]?: ([45]\d\d)\b""")
_BROKEN_REPLIES = {"APIError", "EventStreamError", "ResponseError", "OpenRouterError", json.JSONDecodeError.__name__}
_RETRY_DELAY = re.compile(r"""retryDelay['"]: ['"](\d+(?:\.\d+)?)s""")  # Gemini's RetryInfo


def is_context_overflow(error: BaseException) -> bool:
    """Whether a call did not fit its model's context. LangChain knows only hosted providers' words for that."""
    return isinstance(error, langchain.ContextOverflowError) or bool(_OVERFLOW.search(str(error)))


def diagnose(error: BaseException, *, from_model: bool) -> Fault:
    """What kind of fault this is. An error that is not `from_model` may be a tool's, whose 404 is no unknown model."""
    for cause in _causes(error):
        is_models = from_model or isinstance(cause, langchain.ModelError)
        fault = _of_model(cause) if is_models else _of_anything(cause)
        if fault:
            return fault
    return Fault.RAISED


def retry_after(error: BaseException) -> float:
    """The seconds that the provider asks to be left alone for, or 0."""
    for cause in _causes(error):
        headers = _headers(cause)
        for name, seconds in (("retry-after-ms", 0.001), ("x-ms-retry-after-ms", 0.001), ("retry-after", 1.0)):
            with suppress(KeyError, ValueError):
                return max(0.0, float(headers[name]) * seconds)
        with suppress(KeyError, ValueError):
            return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
        if delay := _RETRY_DELAY.search(str(cause)):
            return float(delay[1])
    return 0.0


def tries_made(error: BaseException) -> int:
    """The requests behind this error. A boto client's own retries cannot be switched off, but it reports them."""
    return 1 + _boto(error, "ResponseMetadata").get("RetryAttempts", 0)


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    for _ in range(MOST_CAUSES):
        if cause is None:
            return
        yield cause
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__


def _of_anything(error: BaseException) -> Fault | None:
    if fault := _by_class(error):
        return Fault.OUTAGE if fault is Fault.UNREACHABLE else fault  # one dead link is no dead provider
    fault = _by_status(_status(error))
    return fault if fault and fault.is_transient else None


def _of_model(error: BaseException) -> Fault | None:
    if isinstance(error, langchain.ContextOverflowError):
        return Fault.OVERFLOW
    fault = _by_class(error) or _by_status(_status(error) or _status_after_200(error))
    if fault is not Fault.RATE_LIMIT and is_context_overflow(error):
        return Fault.OVERFLOW
    text = f"{error} {getattr(error, 'body', '')}"
    for meaning, words in _BY_WORDS.items():
        if fault is not Fault.OUTAGE and words.search(text):
            return meaning
    if fault is None and (getattr(error, "is_retryable", False) or _is_broken_reply(error)):
        return Fault.OUTAGE
    return fault


def _by_class(error: BaseException) -> Fault | None:
    for kind in type(error).__mro__:
        if fault := _BY_CLASS.get(kind) or _BY_CLASS_NAME.get(kind.__name__):
            return fault
    return None


def _by_status(status: int | None) -> Fault | None:
    if status is None:
        return None
    return _BY_STATUS.get(status, Fault.OUTAGE if status >= 500 or status == 409 else Fault.REJECTED)


def _status(error: BaseException) -> int | None:
    """The HTTP status, wherever this client keeps it, if it is an error's."""
    places = [
        getattr(error, "status_code", None),
        getattr(getattr(error, "response", None), "status_code", None),
        _boto(error, "ResponseMetadata").get("HTTPStatusCode"),
        getattr(error, "code", None),
        getattr(error, "status", None),
    ]
    return next((int(place) for place in map(str, places) if re.fullmatch(r"[45]\d\d", place)), None)


def _status_after_200(error: BaseException) -> int | None:
    kind = getattr(error, "type", None) or _boto(error, "Error").get("Code")
    if status := _STATUS_OF_TYPE.get(str(kind)):
        return status
    code = _CODE_IN_TEXT.search(f"{error} {getattr(error, 'body', '')}")
    return int(code[1]) if code else None


def _is_broken_reply(error: BaseException) -> bool:
    """Whether the provider took the request, and then sent an error or nonsense in place of a reply."""
    return any(kind.__name__ in _BROKEN_REPLIES for kind in type(error).__mro__)


def _headers(error: BaseException) -> Mapping[str, str]:
    headers = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None)
    return headers or _boto(error, "ResponseMetadata").get("HTTPHeaders", {})


def _boto(error: BaseException, part: str) -> Mapping[str, Any]:
    """A part of a boto error's response, which is a dict."""
    response = getattr(error, "response", None)
    return response.get(part, {}) if isinstance(response, dict) else {}

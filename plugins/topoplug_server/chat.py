"""`ChatOpenAI`'s base class, set up for a server of one's own."""

import os
from urllib.parse import urldefrag, urlsplit

import openai
from langchain_openai.chat_models.base import BaseChatOpenAI
from pydantic import SecretStr

from topoplug import InputError

from . import ServerOptions

CONNECT_SECONDS = 3


def create(address: str, options: ServerOptions) -> BaseChatOpenAI:
    """The base class sends `max_tokens`, which every server reads; `ChatOpenAI` renames it, and some then ignore it."""
    url, named = urldefrag(address)
    parts = urlsplit(url)
    if parts.username or parts.query:
        raise InputError(f"A server's URL takes no key and no query. Put the key in ${options.api_key_env}.")
    url = url if parts.path.strip("/") else f"{url.rstrip('/')}/v1"
    key = os.environ.get(options.api_key_env) or "none"  # never OpenAI's own key, which is not this server's to see
    return BaseChatOpenAI(
        base_url=url,
        api_key=SecretStr(key),
        model=options.model or named or _only_model(url, key),
        temperature=options.temperature,
        max_tokens=options.max_tokens,
        seed=options.seed,
        extra_body=options.extra_body or None,
        stream_usage=True,
        use_responses_api=False,
        max_retries=0,  # topoplug retries, and sets the deadline
        timeout=openai.Timeout(None, connect=CONNECT_SECONDS),
    )


def _only_model(url: str, key: str) -> str:
    try:
        with openai.OpenAI(base_url=url, api_key=key, timeout=10) as client:
            served = [model.id for model in client.models.list()]
    except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
        raise InputError(f"The server at {url} rejected the key (HTTP {error.status_code}).") from None
    except (openai.OpenAIError, AttributeError, TypeError) as error:
        raise InputError(f"The server at {url} cannot be reached, or does not list its models: {error}") from error
    if len(served) != 1:
        raise InputError(
            f"The server at {url} has {len(served)} models ({', '.join(served[:8])}). Name one: {url}#NAME"
        )
    return served[0]

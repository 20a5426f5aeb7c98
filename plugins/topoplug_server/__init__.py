"""Models behind an OpenAI-compatible server, such as vLLM's. The model's name is the server's URL."""

from typing import Any

from pydantic import Field

from topoplug import Options, Plugin, hookimpl


class ServerOptions(Options):
    model: str | None = None
    """The served model. It may also follow a # in the URL, and is asked of a server that has only one."""
    api_key_env: str = "TOPOPLUG_API_KEY"
    """The environment variable that holds the key, if the server wants one."""
    temperature: float = Field(default=0.7, ge=0)
    max_tokens: int | None = Field(default=None, ge=1)
    """The longest reply."""
    seed: int | None = None
    """Makes replies repeatable, where the server supports that. Each sample gets a seed derived from it."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Further fields for each request."""


@hookimpl
def topoplug_models() -> list[Plugin]:
    summary = "An OpenAI-compatible server such as vLLM's, by URL: http://localhost:8000/v1"
    return [Plugin("server", summary, "topoplug_server.chat:create", ServerOptions)]

"""From a model's name to a chat model, and the few settings of a chat model that topoplug reads or changes."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding

from .errors import InputError, brief
from .registry import registry

Model = Runnable[Any, Any]
DEFAULT_MODEL = "transformers:HuggingFaceTB/SmolLM2-360M-Instruct"


def chat_model(name: str | Model = DEFAULT_MODEL, /, **options: Any) -> Model:
    """The chat model that `name` stands for; a model is returned as it is.

    `name` is "provider:model", where the provider is a topoplug plugin or one that LangChain knows, or the URL of an
    OpenAI-compatible server. `options` are the provider's.
    """
    if isinstance(name, Runnable):
        return name
    if not isinstance(name, str):
        raise InputError(f"A model is a LangChain chat model or the name of one, not {type(name).__name__}.")
    provider, _, model = ("server", "", name) if name.startswith(("http://", "https://")) else name.partition(":")
    providers = registry().names("model")
    if provider in providers:
        plugin = registry().find(provider, "model").plugin
        return plugin.load()(model, plugin.options.parse(options, f"model provider {provider!r}"))

    from langchain.chat_models import init_chat_model

    try:
        return init_chat_model(name, **options)
    except Exception as error:
        raise InputError(
            f"The model {name!r} cannot be set up ({brief(error)}). Write 'provider:model', with one of LangChain's "
            f"providers or {', '.join(providers)}; or give a server's URL."
        ) from error


def setting(model: Model, name: str) -> Any:
    """The value of one of a model's settings, or None if it has none by that name."""
    if isinstance(model, RunnableBinding):
        return model.kwargs[name] if name in model.kwargs else setting(model.bound, name)
    return getattr(model, name, None) if has_setting(model, name) else None


def has_setting(model: Model, name: str) -> bool:
    if isinstance(model, RunnableBinding):
        return has_setting(model.bound, name)
    return isinstance(model, BaseChatModel) and name in type(model).model_fields


def adjusted(model: Model, **settings: Any) -> Model:
    """A copy with those of `settings` that the model has. It shares the original's connections."""
    changes = {name: value for name, value in settings.items() if has_setting(model, name)}
    if changes and isinstance(model, RunnableBinding):
        kwargs = {name: changes.get(name, value) for name, value in model.kwargs.items()}
        return model.model_copy(update={"bound": adjusted(model.bound, **changes), "kwargs": kwargs})
    return model.model_copy(update=changes) if changes and isinstance(model, BaseChatModel) else model


def identity(model: Model) -> object:
    """What makes this model's replies its own: its kind, name and sampling settings. To be hashed, not stored."""
    if isinstance(model, RunnableBinding):
        return identity(model.bound), model.kwargs
    if isinstance(model, BaseChatModel):
        return model.asdict()
    wrapped = getattr(model, "bound", None) or getattr(model, "runnable", None)  # with_retry, with_fallbacks
    return identity(wrapped) if isinstance(wrapped, Runnable) else type(model).__qualname__

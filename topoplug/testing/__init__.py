"""For plugin authors and app developers: a scripted chat model, a small team to learn, and contract tests."""

from .contracts import DistillerContract, EvolverContract, InitializerContract, MethodContract, SelectorContract
from .scripted import ScriptedModel
from .toy import toy_agents, toy_model, toy_tasks

__all__ = [
    "DistillerContract",
    "EvolverContract",
    "InitializerContract",
    "MethodContract",
    "ScriptedModel",
    "SelectorContract",
    "toy_agents",
    "toy_model",
    "toy_tasks",
]

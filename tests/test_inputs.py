"""Bad input gets one clear message before a token is spent."""

import pytest
from langchain_core.runnables import RunnableLambda

from helpers import train_toy
from topoplug import Agent, InputError, Task
from topoplug.testing import toy_agents, toy_model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "agentprun"}, "Unknown method 'agentprun'. Did you mean 'agentprune'"),
        ({"method": "agentprune+argdesigner"}, "at most one evolver"),
        ({"options": {"agentprune": {"stepz": 1}}}, "Did you mean 'steps'"),
        ({"options": {"agentprune": {"steps": 0}}}, "agentprune: steps: Input should be greater"),
        ({"options": {"steps": 3}}, "under the name of a plugin"),
        ({"team": toy_agents() * 2}, "Duplicate agent name 'liar'"),
        ({"team": [Agent(name="refund", runnable=RunnableLambda(print))]}, "side effects"),
        ({"tasks": []}, "no tasks"),
        ({"tasks": [{"question": "?"}]}, "Task objects"),
        ({"tasks": [Task(question="One?", answer=1), Task(question="Two?")]}, "Task 2"),
        ({"tokens": 100}, "budget is too small"),
        ({"tokens": 100, "method": "argdesigner"}, "budget is too small"),
        ({"budget": 5000}, "Budget"),
        ({"scorer": "numbr"}, "Did you mean 'number'"),
        ({"sede": 1}, "Did you mean 'seed'"),
        ({"resume": True}, "needs out="),
        ({"model": "nobody:model"}, "cannot be set up"),
        ({"scorer": "f1", "options": {"agentprune": {"rule": "vote"}}}, "needs a scorer with a reader"),
    ],
)
def test_training_refuses(arguments, message):
    model = toy_model()
    with pytest.raises(InputError, match=message):
        train_toy(**({"model": model} | arguments))
    assert not model.calls


@pytest.mark.parametrize(
    ("fields", "message"),
    [({}, "needs a prompt"), ({"prompt": "p", "runnable": RunnableLambda(print)}, "both"), ({"promt": "p"}, "promt")],
)
def test_a_bad_agent_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        Agent(name="a", **fields)

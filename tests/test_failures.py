"""A failure that the question would meet again scores 0. Only an outage is left out."""

import itertools
import random
import time

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError, ModelAPIError, ModelRefusalError
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

import topoplug
from helpers import QUESTION, QUICK, agents, measure_one, number_in, saying, sixes, solver, speaker, train_toy
from topoplug import Agent, Limits, RunStopped, TeamError, Topology
from topoplug.testing import ScriptedModel


def http_error(status):
    request = httpx.Request("GET", "http://orders.invalid")
    return httpx.HTTPStatusError("No.", request=request, response=httpx.Response(status, request=request))


def failing(error, when):
    def script(messages):
        if when(number_in(messages)):
            raise error
        return "42"

    return script


LASTING = [ContextOverflowError("long"), ModelRefusalError(), ValueError("bug"), RuntimeError("bug"), KeyError("bug")]


@pytest.mark.parametrize("error", LASTING, ids=repr)
def test_a_lasting_failure_scores_nothing_and_is_tried_once(error):
    model = ScriptedModel(script=failing(error, lambda n: n < 40))
    found = measure_one(100, model)
    assert (found.accuracy, found.failed, found.voided, len(model.calls)) == (0.6, 40, 0, 100)
    assert type(error).__name__ in found.outcomes[0].error == found.errors[0]


@pytest.mark.parametrize(
    "error", [ModelAPIError("down"), TimeoutError(), ConnectionResetError(), http_error(503)], ids=repr
)
def test_an_outage_is_retried_and_then_left_out(error):
    script = failing(error, lambda n: n == 3)
    found = measure_one(6, runnable=RunnableLambda(lambda state: script(state["messages"])))
    assert (found.accuracy, found.failed, found.voided, found.outcomes[3]) == (1, 1, 1, None)
    assert "1 in an outage" in str(found)


@pytest.mark.parametrize("status", [401, 404])
def test_a_tools_error_is_no_fault_of_the_model_or_its_key(status):
    script = failing(http_error(status), lambda n: n == 3)
    assert measure_one(4, runnable=RunnableLambda(lambda state: script(state["messages"]))).accuracy == 0.75


def test_a_team_that_loses_one_agent_is_scored_on_what_it_would_serve():
    model = saying(a=ValueError("bug"), b="42", judge="42")
    found = topoplug.evaluate(Topology(nodes=["a", "b"]), agents("a", "b"), sixes(3), model=model, scorer="number")
    assert (found.accuracy, found.failed, found.outcomes[0].replies) == (1, 0, ("", "42"))


def test_a_reply_that_the_scorer_cannot_parse_scores_nothing():
    model = ScriptedModel(script=lambda messages: "pardon?" if number_in(messages) % 5 < 2 else "42")
    found = measure_one(50, model, scorer=lambda reply, task: int(reply) == 42)
    assert (found.accuracy, found.failed) == (0.6, 20)
    assert found.errors[0].startswith("the scorer failed: ValueError")


def test_failures_that_come_back_first_stop_no_run():
    def script(messages):
        if number_in(messages) % 2:
            raise ValueError("bug")
        time.sleep(0.3)
        return "42"

    assert measure_one(80, ScriptedModel(script=script)).accuracy == 0.5


@pytest.mark.parametrize("method", ["auto", "agentprune"])
def test_training_prefers_a_steady_agent_to_one_that_fails_on_the_hard_questions(method):
    def script(messages):
        n, who = number_in(messages), speaker(messages)
        if who == "narrow" and random.Random(n).random() < 0.4:
            raise ContextOverflowError("Too long.")
        if who == "judge":
            return "42" if "42" in messages[-1].text.partition("seven?")[2] else "0"
        return "42" if who == "narrow" or random.Random(-n).random() < 0.85 else "0"

    model, team = ScriptedModel(script=script), agents("narrow", "steady")
    designer = train_toy(method, 12_000, model, sixes(150), team)
    assert designer.result.failed_rollouts > designer.result.voided_rollouts == 0
    assert topoplug.evaluate(designer, team, sixes(250)[150:], model=model, scorer="number").accuracy >= 0.8


@pytest.mark.parametrize("who", ["agent", "scorer"])
def test_somebody_who_always_raises_stops_the_run_early_and_it_resumes_once_mended(who, tmp_path):
    broken = {who}

    def work(part, result):
        if part in broken:
            raise ValueError("bug")
        return result

    model = ScriptedModel(script=lambda _: work("agent", "42"))
    settings = {"scorer": lambda reply, task: work("scorer", 1), "out": tmp_path, "limits": Limits(concurrency=2)}
    with pytest.raises(RunStopped, match="keep failing.*bug"):
        measure_one(300, model, **settings)
    assert len(model.calls) < 100
    broken.clear()
    assert measure_one(300, model, resume=True, **settings).accuracy == 1


def test_an_agent_that_breaks_halfway_stops_the_run():
    calls = itertools.count()
    with pytest.raises(RunStopped, match="keep failing"):
        measure_one(200, ScriptedModel(script=failing(RuntimeError("no database"), lambda n: next(calls) > 50)))


def looping(pause=0.0):
    def lookup() -> str:
        """Looks it up."""
        time.sleep(pause)
        return "not found"

    def script(messages):
        if "Question 1" in messages[0].text:
            return "42"
        return AIMessage("", tool_calls=[{"name": "lookup", "args": {}, "id": f"c{len(messages)}"}])

    model = ScriptedModel(script=script)
    return create_agent(model, [lookup]), model


def test_an_agent_that_hits_its_recursion_limit_is_not_run_again():
    agent, model = looping()
    members = [solver(agent.with_config(recursion_limit=6))]
    with pytest.raises(TeamError, match="GraphRecursionError"):
        topoplug.create_team(members, designer=Topology.single("a"), model=model, limits=QUICK).compile().invoke(
            QUESTION
        )
    assert len(model.calls) == 3


def test_an_agent_that_loops_until_its_deadline_has_failed():
    found = measure_one(2, runnable=looping(0.2)[0], limits=Limits(timeout=3))
    assert (found.accuracy, found.failed, found.voided) == (0.5, 1, 0)
    assert "no reply within" in found.errors[0]


@pytest.mark.parametrize("budget", [None, topoplug.Budget()])
def test_an_agent_that_repeats_itself_has_failed_and_leaves_the_budget_to_the_others(budget):
    agent, model = looping()
    found = measure_one(2, runnable=agent, budget=budget)
    assert (found.accuracy, found.failed, len(model.calls)) == (0.5, 1, 21)
    assert "it loops" in found.errors[0]


@pytest.mark.parametrize("method", ["auto", "agentprune", "agentdropout", "gdesigner", "argdesigner", "eki+agentprune"])
def test_agents_that_use_no_tokens_can_be_trained(method):
    team = [Agent(name=name, runnable=RunnableLambda(lambda _, name=name: name), safe=True) for name in ("41", "42")]
    options = {method: {"rule": "vote"}} if method in ("agentprune", "agentdropout", "gdesigner") else None
    designer = train_toy(method, 5000, saying(judge="42"), sixes(20), team, options=options)
    found = topoplug.evaluate(designer, team, sixes(30)[20:], model=saying(judge="42"), scorer="number")
    assert found.accuracy == 1

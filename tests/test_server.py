"""Models behind an OpenAI-compatible server."""

import asyncio
import time

import pytest
from langchain_core.exceptions import (
    ContextOverflowError,
    IncompleteStreamError,
    ModelAPIError,
    ModelInvalidRequestError,
)
from langchain_openai import ChatOpenAI

import topoplug
from helpers import QUICK, account, train_toy
from servers import WAYS, ToyServer, ask
from topoplug import Agent, Budget, Decision, InputError, Limits, Task, Topology
from topoplug.testing import toy_agents, toy_tasks

ASKED = {"messages": toy_tasks(1)[0].messages}


def team(model, nodes=("baker",), limits=QUICK):
    return topoplug.create_team(toy_agents(), designer=Topology(nodes=nodes), model=model, limits=limits).compile()


def measure(model, tasks, **settings):
    return topoplug.evaluate(Topology.single("baker"), toy_agents(), tasks, model=model, scorer="number", **settings)


def test_a_url_is_a_model_and_gets_max_tokens_by_that_name(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-only")
    team(topoplug.chat_model(server.url.removesuffix("/v1"), max_tokens=7)).invoke(ASKED)
    assert (server.requests[0]["model"], server.requests[0]["max_tokens"]) == ("toy", 7)
    assert server.keys == ["Bearer none"]


def test_a_server_that_is_down_is_named(server):
    server.__exit__()
    with pytest.raises(InputError, match=f"{server.url} cannot be reached"):
        topoplug.chat_model(server.url)


def test_a_seeded_model_gives_each_sample_its_own_seed(server):
    team(topoplug.chat_model(f"{server.url}#toy", seed=5), ["baker", "baker"]).invoke(ASKED)
    assert sorted(request["seed"] for request in server.requests[:2]) == [5, 6]
    server.requests.clear()
    train_toy(tokens=3000, model=topoplug.chat_model(server.url, seed=5))
    assert len({request["seed"] for request in server.requests}) == len(server.requests)


def test_usage_is_asked_for_when_streaming(server):
    graph = team(ChatOpenAI(model="toy", base_url=server.url, api_key="none"))
    *_, (_, _, state) = graph.stream(ASKED, stream_mode=["messages", "values"], subgraphs=True)
    assert server.requests[0]["stream"]
    assert account(state)["tokens"] == server.model.tokens


async def test_one_model_serves_blocking_training_and_then_ainvoke(server):
    model = ChatOpenAI(model="toy", base_url=server.url, api_key="none", max_retries=0)
    for _ in range(2):
        train_toy(tokens=3000, model=model)
        assert account(await team(model, limits=Limits(attempts=1)).ainvoke(ASKED))["failed"] == {}


@pytest.mark.parametrize("way", ["ainvoke", "astream"])
def test_one_model_serves_one_event_loop_after_another(server, way):
    model = topoplug.chat_model(server.url)
    replies = [asyncio.run(ask(way, model.model_copy(), ASKED["messages"])).text for _ in range(3)]
    assert (len(set(replies)), len(server.requests), set(server.keys)) == (1, 3, {"Bearer none"})


def test_retry_after_is_honoured(server, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.fault = lambda number: number == 1 and (429, {"Retry-After": "7"})
    assert team(server.url).invoke(ASKED)["messages"][-1].text == "The answer is 3."
    assert waits == [7]


def test_one_request_in_five_failing_changes_nothing(server):
    whole = train_toy(model=server.url)
    server.fault = lambda number: number % 5 == 0 and ([429, 500, 503][number % 3], {})
    assert train_toy(model=server.url, limits=Limits(backoff=0, attempts=12)) == whole


@pytest.mark.parametrize("length", [20, 21])
@pytest.mark.parametrize("limit", [None, 5])
@pytest.mark.parametrize("way", WAYS)
async def test_a_prompt_that_leaves_no_room_is_an_overflow(server, way, length, limit):
    server.context = 20
    with pytest.raises(ContextOverflowError):
        await ask(way, topoplug.chat_model(server.url, max_tokens=limit), "word " * length)


@pytest.mark.parametrize(("reserves", "limit"), [(False, 15), (False, 21), (True, 15)])
@pytest.mark.parametrize("way", WAYS)
async def test_a_reply_limit_beyond_the_context_is_no_failure_and_is_kept(server, way, reserves, limit):
    server.context, server.reserves, server.model.script = 20, reserves, lambda _: "on " * 100
    reply = await ask(way, topoplug.chat_model(server.url, max_tokens=limit), "word " * 12)
    assert (reply.text, reply.usage_metadata["total_tokens"]) == ("on " * 8, 20)
    assert reply.response_metadata["finish_reason"] == "length"


@pytest.mark.parametrize("reserves", [False, True])
def test_the_budgets_own_limit_fails_no_prompt_that_fits(server, reserves):
    whole = train_toy(model=server.url)
    server.context, server.reserves = 200, reserves
    assert train_toy(model=server.url) == whole
    assert max(request.get("max_tokens", 0) for request in server.requests) > server.context


@pytest.mark.parametrize("own", [False, True])
def test_long_prompts_score_nothing_and_do_not_stop_the_run(server, own):
    server.context = 100
    model = ChatOpenAI(model="toy", base_url=server.url, api_key="none") if own else server.url
    long = [Task(question=f"{n} " + "word " * (95 + n % 2), answer="1") for n in range(20)]
    found = measure(model, long + toy_tasks(60)[::2], limits=Limits(concurrency=1))
    assert (found.failed, found.accuracy, len(server.requests)) == (20, 0.6, 50)


@pytest.mark.parametrize(
    ("message", "overflow"),
    [
        ("request (3031 tokens) exceeds the available context size (1024 tokens), try increasing it", True),
        ("The decoder prompt (length 9) is longer than the maximum model length of 8.", True),
        ("temperature must be in [0, 2], got 3.0.", False),
    ],
)
def test_an_overflow_is_known_by_its_words(message, overflow):
    assert topoplug.is_context_overflow(ValueError(message)) == overflow


@pytest.mark.parametrize("way", WAYS)
async def test_reasoning_is_billed_and_is_no_part_of_the_reply(server, way):
    server.reasoning, server.model.script = "Perhaps it is 5. ", lambda _: "It is 6."
    whole = await ask(way, topoplug.chat_model(server.url), "Well?")
    cut = await ask(way, topoplug.chat_model(server.url, max_tokens=3), "Well?")
    assert [(reply.text, reply.usage_metadata["output_tokens"]) for reply in (whole, cut)] == [("It is 6.", 7), ("", 3)]


def test_a_budget_leaves_room_for_long_reasoning(server):
    server.reasoning = "hmm " * 5000
    found = measure(server.url, toy_tasks(1), budget=Budget(tokens=20_000))
    assert (found.accuracy, found.spent.calls) == (1, 2)


@pytest.mark.parametrize("way", WAYS)
async def test_an_aborted_reply_is_an_error(server, way):
    server.ending = lambda number: "abort"
    with pytest.raises(ModelAPIError, match="aborted"):
        await ask(way, topoplug.chat_model(server.url), "Well?")


@pytest.mark.parametrize(("ending", "error"), [(400, ModelInvalidRequestError), ("nothing", IncompleteStreamError)])
def test_a_broken_stream_is_never_a_reply(server, ending, error):
    server.ending = lambda number: ending
    with pytest.raises(error):
        list(topoplug.chat_model(server.url).stream("Well?"))


@pytest.mark.parametrize(("ending", "tries"), [(500, 2), (503, 2), ("abort", 2), (400, 1)])
def test_a_broken_stream_is_tried_again_if_the_server_was_at_fault(server, ending, tries):
    server.ending = lambda number: number == 1 and ending
    topology = Topology(nodes=["liar", "baker"], edges=[(0, 1)], decision=Decision(rule="last", inputs=[1]))
    graph = topoplug.create_team(toy_agents(), designer=topology, model=server.url, limits=QUICK).compile()
    *_, (_, _, state) = graph.stream(ASKED, stream_mode=["messages", "values"], subgraphs=True)
    assert state["messages"][-1].text == "The answer is 3."
    assert (len(server.requests), bool(account(state)["failed"])) == (tries + 1, tries == 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 2**63 - 1}, "seed"),
        ({"extra_body": {"max_completion_tokens": 9}}, "use the option max_tokens"),
        ({"extra_body": {"n": 4}}, "only one reply"),
    ],
)
def test_options_that_would_break_a_run_are_refused(server, options, message):
    with pytest.raises(InputError, match=message):
        topoplug.chat_model(server.url, **options)


def test_agents_may_use_different_servers_and_keys(server, monkeypatch):
    monkeypatch.setenv("TOPOPLUG_API_KEY", "first")
    monkeypatch.setenv("OTHER_KEY", "second")
    with ToyServer() as other:
        model = topoplug.chat_model(other.url, api_key_env="OTHER_KEY", extra_body={"top_k": 5})
        agents = [*toy_agents()[:2], Agent(name="sailor", prompt="You are the sailor.", model=model)]
        designer = train_toy("complete", model=server.url, team=agents)
        found = topoplug.evaluate(designer, agents, toy_tasks(4), model=server.url, scorer="number")
    assert found.spent.tokens + designer.result.spent.tokens == server.model.tokens + other.model.tokens
    assert {(r["messages"][0]["content"], r["top_k"]) for r in other.requests} == {("You are the sailor.", 5)}
    assert "You are the sailor." not in {request["messages"][0]["content"] for request in server.requests}
    assert (set(server.keys), set(other.keys)) == ({"Bearer first"}, {"Bearer second"})


def test_prompts_begin_with_what_is_most_widely_shared(server):
    chain = Topology(
        nodes=["baker", "liar", "baker"], edges=[(0, 1), (1, 2)], decision=Decision(rule="last", inputs=[2])
    )
    graph = topoplug.create_team(toy_agents(), designer=chain, model=server.url).compile()
    for question in ("Why?", "How?"):
        graph.invoke({"messages": [("user", question)]})
    alone, _, briefed, another, *_ = ("|".join(m["content"] for m in sent["messages"]) for sent in server.requests)
    assert (alone, another) == ("You are the baker.|Why?", "You are the baker.|How?")
    assert briefed.startswith(f"{alone}\n\nReply from")


def test_a_reply_that_the_context_ends_is_kept_and_paid_once(server):
    server.context, server.model.script = 100, lambda _: "The answer is 3. " + "on " * 500
    settings = {"model": server.url, "scorer": "number", "budget": topoplug.Budget(tokens=50_000)}
    found = topoplug.evaluate(toy_agents()[1], [], toy_tasks(1), **settings)
    assert (found.accuracy, found.spent.calls) == (1, 1)

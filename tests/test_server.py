"""Models behind an OpenAI-compatible server."""

import time

import pytest
from langchain_openai import ChatOpenAI

import topoplug
from helpers import QUICK, account, train_toy
from topoplug import InputError, Limits, Topology
from topoplug.testing import toy_agents, toy_tasks

ASKED = {"messages": toy_tasks(1)[0].messages}


def team(model, nodes=("baker",), limits=QUICK):
    return topoplug.create_team(toy_agents(), designer=Topology(nodes=nodes), model=model, limits=limits).compile()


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

import asyncio

import pytest
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph

from helpers import QUESTION, account, saying
from team_helpers import JUDGED, RULES, app, team, tool_user
from test_team_state import Fee, structuring
from topoplug import INNER_TAG, Agent, Topology
from topoplug.testing import ScriptedModel


def streamed(graph, mode="messages", **options):
    return [event for _, event in graph.stream(QUESTION, stream_mode=mode, subgraphs=True, **options)]


def astreamed(graph, mode="messages"):
    async def gather():
        return [event async for _, event in graph.astream(QUESTION, stream_mode=mode, subgraphs=True)]

    return asyncio.run(gather())


def shown(events):
    return [message.text for message, about in events if message.text and INNER_TAG not in about.get("tags", ())]


def look() -> str:
    """Looks."""
    return "four"


@pytest.mark.parametrize("stream", [streamed, astreamed])
@pytest.mark.parametrize("rule", RULES)
def test_the_answer_is_streamed_once_and_no_working_is(stream, rule):
    events = stream(app(team(RULES[rule], saying(a="Surely 4", b="It is 4", judge="All say 4"))))
    expected = {"judge": ["All ", "say ", "4"], "last": ["It ", "is ", "4"]}.get(rule, ["Surely 4"])
    assert [message.text for message, _ in events if message.text] == expected


@pytest.mark.parametrize("rule", RULES)
def test_without_subgraphs_the_answer_is_one_message(rule):
    graph = app(team(RULES[rule], saying(a="So 4", b="So 4", judge="So 4")))
    assert shown(graph.stream(QUESTION, stream_mode="messages")) == ["So 4"]


@pytest.mark.parametrize("rule", RULES)
def test_a_model_with_fallbacks_shows_no_working_either(rule):
    model = saying(a="So 4", b="So 4", judge="So 4").with_fallbacks([saying()])
    assert "".join(shown(streamed(app(team(RULES[rule], model))))) == "So 4"


def test_a_team_streamed_by_itself_gives_its_answer_once():
    assert shown(streamed(team(JUDGED, saying()))) == ["judge ", "speaks ", "here"]


def test_the_formatters_call_is_not_streamed():
    events = streamed(app(team(RULES["vote"], structuring({"dollars": 4}), response_format=Fee)))
    assert [message.text for message, _ in events] == ["It is 4"]


@pytest.mark.parametrize("stream", [streamed, astreamed])
@pytest.mark.parametrize(
    ("topology", "answer"),
    [(RULES["last"], ["b ", "speaks ", "here"]), (Topology(nodes=list("ba"), edges=[(0, 1)]).up_to(1), None)],
)
def test_a_graph_agents_inner_messages_carry_the_tag(stream, topology, answer):
    events = stream(app(team(topology, saying(), tool_user("a", look)[0])))
    assert shown(events) == (answer or ["The tool said four"])
    inner = [(message, about) for message, about in events if INNER_TAG in about.get("tags", ())]
    assert {message.type for message, _ in inner} == {"AIMessageChunk", "tool"}
    assert {about["topoplug_agent"] for _, about in inner} == {"a"}


def test_a_message_that_a_graph_agent_writes_itself_carries_the_tag():
    graph = StateGraph(MessagesState).add_node("note", lambda _: {"messages": [AIMessage("working")]})
    agent = Agent(name="a", runnable=graph.add_edge(START, "note").compile())
    plain = Agent(name="b", runnable=RunnableLambda(lambda _: AIMessage("working too")))
    assert shown(streamed(app(team(JUDGED, saying(judge="Done"), agent, plain)))) == ["Done"]


@pytest.mark.parametrize("stream", [streamed, astreamed])
def test_custom_events_say_who_is_working(stream):
    events = stream(app(team(Topology(nodes=list("ab"), edges=[(0, 1)]), saying(b=KeyError()))), "custom")
    expected = ["a started", "a finished", "b started", "b failed", "judge started", "judge finished"]
    assert [f"{event['agent']} {event['topoplug']}" for event in events] == expected


def test_the_parents_update_is_a_plain_list_of_one_message():
    [update] = app(team(JUDGED, saying())).stream(QUESTION, stream_mode="updates")
    assert [message.text for message in update["desk"]["messages"]] == ["judge speaks here"]


def test_traces_name_the_agents_and_usage_callbacks_see_every_call():
    class Names(BaseCallbackHandler):
        def on_chat_model_start(self, *_, name, **__):
            names.append(name)

        def on_chain_start(self, *_, name, **__):
            names.append(name)

    names, usage, model, (agent, inner) = [], UsageMetadataCallbackHandler(), saying(), tool_user("x|y", look)
    topology = Topology(nodes=["x|y", "b:c"])
    state = streamed(app(team(topology, model, agent)), "values", config={"callbacks": [usage, Names()]})
    assert {"x|y", "b:c", "judge"} <= set(names)
    assert (
        usage.usage_metadata["scripted"]["total_tokens"] == account(state[-1])["tokens"] == model.tokens + inner.tokens
    )
    assert Topology(**account(state[-1])["topology"]) == topology


def test_a_call_that_has_streamed_a_token_is_not_retried():
    class Breaking(ScriptedModel):
        def _stream(self, *arguments, **options):
            yield next(super()._stream(*arguments, **options))
            raise ConnectionError

    model = Breaking(script=lambda _: "Half an answer")
    voters = [Agent(name=name, prompt="Count.", model=ScriptedModel(script=lambda _: "4")) for name in "ab"]
    assert shown(streamed(app(team(JUDGED, model, *voters)))) == ["Half ", "4"]
    assert len(model.calls) == 1

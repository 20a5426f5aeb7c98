import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from helpers import QUESTION, account, heard, saying, speaker
from team_helpers import JUDGED, RULES, THREAD, app, awaited, blocking, team, tool_user
from topoplug import Agent, InputError, TeamError, Topology

both_ways = pytest.mark.parametrize("call", [blocking, awaited])


@pytest.fixture(params=["memory", "sqlite"])
def saver(request, tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as sqlite:
        yield sqlite if request.param == "sqlite" else InMemorySaver()


def state_with(reducer):
    return TypedDict("State", {"messages": Annotated[list, reducer], "log": Annotated[list, operator.add], "user": str})


@both_ways
@pytest.mark.parametrize("reducer", [add_messages, operator.add])
def test_the_parent_gains_one_message_and_nothing_else(call, reducer):
    given = {"messages": [HumanMessage("Hi"), AIMessage("Hello"), HumanMessage("Well?")], "log": ["in"], "user": "Ann"}
    state = call(app(team(JUDGED, saying(), shared_keys=["log", "user"]), state_with(reducer)), given)
    assert [turn.text for turn in state.pop("messages")] == ["Hi", "Hello", "Well?", "judge speaks here"]
    assert state == {"log": ["in"], "user": "Ann"}


@both_ways
def test_two_teams_run_side_by_side(call):
    graph = StateGraph(state_with(operator.add))
    for name in "ab":
        graph.add_node(name, team(Topology.single(name), saying(), shared_keys=["user"])).add_edge(START, name)
    state = call(graph.compile(), {"messages": [HumanMessage("Hi")], "user": "Ann"})
    assert [turn.text for turn in state["messages"]] == ["Hi", "a speaks here", "b speaks here"]


class Ticket(BaseModel):
    question: str
    orders: list[int]
    private: str
    answer: str = ""


def test_an_app_without_messages_maps_its_keys_and_shares_some_read_only():
    def meddle(state):
        state["orders"].append(0)
        return " ".join(sorted(state))

    model, keys = saying(), {"input_key": "question", "output_key": "answer", "shared_keys": ["orders"]}
    node = team(JUDGED, model, Agent(name="b", runnable=RunnableLambda(meddle)), **keys)
    given = {"question": "Where is it?", "orders": [7], "private": "hidden"}
    assert app(node, Ticket).invoke(given) == given | {"orders": [7], "answer": "judge speaks here"}
    assert model.calls[0][-1].text.startswith("Where is it?\n\nValue of orders:\n    [7]\n\n")
    assert "\n    messages orders\n" in model.calls[1][-1].text


def test_wrong_keys_are_named():
    with pytest.raises(InputError, match="input_key"):
        app(team(JUDGED, saying()), Ticket).invoke({"question": "?", "orders": [], "private": ""})
    with pytest.raises(InputError, match="shared_keys"):
        team(JUDGED, saying(), shared_keys="user")


@both_ways
def test_config_context_and_store_reach_a_tool_whose_agents_tokens_count(call):
    @dataclass
    class Context:
        user: str

    def whoami(runtime: ToolRuntime[Context]) -> str:
        """Says who is asking."""
        plan = runtime.store.get(("plans",), runtime.context.user).value["plan"]
        return f"{runtime.context.user} {runtime.config['configurable']['shop']} {plan}"

    (agent, model), store = tool_user("a", whoami), InMemoryStore()
    store.put(("plans",), "Ann", {"plan": "gold"})
    graph = app(team(Topology.single("a"), saying(), agent), store=store)
    state = call(graph, QUESTION, {"configurable": {"shop": "north"}}, context=Context("Ann"))
    assert [turn.text for turn in state["messages"][1:]] == ["The tool said Ann north gold"]
    assert (account(state)["tokens"], account(state)["calls"]) == (model.tokens, 2)


@pytest.mark.parametrize("reducer", [add_messages, operator.add, None])
def test_no_inner_working_reaches_the_next_turn(saver, reducer):
    def look() -> str:
        """Looks."""
        return "a finding"

    (agent, inner), model = tool_user("a", look), saying()
    graph = team(JUDGED, model, agent)
    graph = app(graph, state_with(reducer), checkpointer=saver) if reducer else graph.builder.compile(saver)
    for question in ("One?", "Two?"):
        state = graph.invoke({"messages": [HumanMessage(question)]}, THREAD)
    conversation = ["One?", "judge speaks here", "Two?"]
    assert [turn.text for turn in state["messages"]] == [*conversation, "judge speaks here"]
    assert [turn.text for turn in inner.calls[2]] == [turn.text for turn in model.calls[2][1:]] == conversation
    assert heard(model.calls[3]) == ["a", "b"]
    assert graph.get_state(THREAD).values == state
    assert account(state)["calls"] == 4


def test_a_team_with_its_own_memory_keeps_the_conversation_in_order(saver):
    model = saying()
    graph = app(team(Topology.single("a"), model).builder.compile(checkpointer=True), checkpointer=saver)
    for question in ("One?", "Two?", "Three?"):
        state = graph.invoke({"messages": [("user", question)]}, THREAD)
    assert [turn.text for turn in model.calls[-1][1::2]] == ["One?", "Two?", "Three?"]
    assert len(state["messages"]) == 6


def test_a_team_called_inside_a_node_ends_with_its_answer():
    inner = team(JUDGED, saying())
    state = app(lambda state: {"messages": inner.invoke(state)["messages"]}).invoke(QUESTION)
    assert [turn.type for turn in state["messages"]] == ["human", "ai"]


def test_a_team_can_be_an_agent_of_another():
    model = saying()
    state = app(team(Topology(nodes=["c", "inner"]), model, Agent(name="inner", runnable=team(JUDGED, model))))
    assert account(state.invoke(QUESTION))["tokens"] == model.tokens


class Fee(BaseModel):
    dollars: int


def structuring(*attempts):
    """A model whose agents agree, and whose formatter gives these arguments in turn."""
    attempts = iter(attempts)

    def judge(messages):
        if heard(messages) != ["assistant"]:
            return "It is 4"
        return AIMessage("", tool_calls=[{"name": "Fee", "args": next(attempts), "id": "1"}])

    return saying(a="It is 4", b="It is 4", judge=judge)


@pytest.mark.parametrize("rule", RULES)
def test_a_structured_response_is_given_under_every_rule(rule):
    class State(MessagesState):
        structured_response: Fee

    model = structuring({"dollars": 4})
    state = app(team(RULES[rule], model, response_format=Fee), State).invoke(QUESTION)
    assert (state["structured_response"], state["messages"][-1].text) == (Fee(dollars=4), "It is 4")
    assert account(state)["decided_by"] == rule
    assert account(state)["tokens"] == state["messages"][-1].usage_metadata["total_tokens"] == model.tokens


def test_a_response_that_does_not_fit_is_retried_and_paid_for():
    model = structuring({"dollars": "many"}, {"dollars": 4})
    state = team(JUDGED, model, response_format=Fee).invoke(QUESTION)
    assert (state["structured_response"], account(state)["tokens"]) == (Fee(dollars=4), model.tokens)
    with pytest.raises(TeamError, match="formatter"):
        team(JUDGED, structuring(*[{}] * 9), response_format=Fee).invoke(QUESTION)


def test_content_blocks_reach_a_runnable_and_the_answer_keeps_its_own():
    blocks = [{"type": "text", "text": "This one"}, {"type": "image", "url": "file:cat.png"}]
    echo = Agent(name="a", runnable=RunnableLambda(lambda state: AIMessage(state["messages"][0].content)))
    state = app(team(Topology.single("a"), saying(), echo)).invoke({"messages": [HumanMessage(blocks)]})
    assert state["messages"][-1].content == blocks


async def test_256_conversations_at_once_keep_to_themselves():
    def script(messages):
        return " ".join(sorted({word for word in messages[-1].text.split() if word.startswith("#")}))

    model = saying(a=script, b=script, judge=script)
    graph = app(team(JUDGED, model), checkpointer=InMemorySaver())
    states = await asyncio.gather(
        *(graph.ainvoke({"messages": [("user", f"#{n}")]}, {"configurable": {"thread_id": n}}) for n in range(256))
    )
    assert [state["messages"][-1].text for state in states] == [f"#{n}" for n in range(256)]
    assert sum(speaker(call) == "judge" for call in model.calls) == 256

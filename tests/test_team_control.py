import asyncio
import threading
from collections import Counter
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from langgraph_supervisor import create_supervisor

import topoplug
from helpers import QUESTION, account, heard, saying, speaker
from team_helpers import JUDGED, RULES, THREAD, app, awaited, blocking, team, tool_user
from topoplug import Agent, InputError, Limits, TeamError, Topology
from topoplug.testing import ScriptedModel, toy_tasks

both_ways = pytest.mark.parametrize("call", [blocking, awaited])
CHAIN = Topology(nodes=list("abc"), edges=[(0, 1), (1, 2)])


def approve() -> str:
    """Asks a person."""
    return interrupt("May I?")


@both_ways
@pytest.mark.parametrize("topology", [CHAIN, Topology(nodes=list("abc"))])
@pytest.mark.parametrize("kind", ["tool", "function"])
def test_an_interrupt_pauses_the_app_and_finished_agents_do_not_run_again(call, topology, kind):
    (agent, inner), model = tool_user("b", approve), saying()
    if kind == "function":
        agent = Agent(name="b", runnable=RunnableLambda(lambda _: f"The tool said {approve()}"))
    graph = app(team(topology, model, agent), checkpointer=InMemorySaver())
    assert [pause.value for pause in call(graph, QUESTION, THREAD)["__interrupt__"]] == ["May I?"]
    state = call(graph, Command(resume="yes"), THREAD)
    assert Counter(map(speaker, model.calls)) == {"a": 1, "c": 1, "judge": 1}
    assert len(inner.calls) == (2 if kind == "tool" else 0)
    assert "The tool said yes" in model.calls[-1][-1].text
    assert [turn.type for turn in state["messages"]] == ["human", "ai"]


def test_a_pause_outlives_the_process(tmp_path):
    def start(given):
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            return app(team(CHAIN, model, tool_user("b", approve)[0]), checkpointer=saver).invoke(given, THREAD)

    model = saying()
    start(QUESTION)
    assert account(start(Command(resume="yes")))["called"] == ["a", "b", "c", "judge"]
    assert list(map(speaker, model.calls)) == ["a", "c", "judge"]


def test_a_resumed_team_keeps_the_topology_that_it_began_with():
    class Fickle:
        def design(self, question):
            return next(designs)

    designs, model = iter([CHAIN, Topology.single("a")]), saying()
    members = [tool_user("b", approve, safe=True)[0], *(Agent(name=name, prompt=f"secret of {name}") for name in "ac")]
    designer = topoplug.Designer(Fickle(), "fickle", tuple(agent.role for agent in members))
    graph = app(topoplug.create_team(members, designer=designer, model=model).compile(), checkpointer=InMemorySaver())
    graph.invoke(QUESTION, THREAD)
    assert account(graph.invoke(Command(resume="yes"), THREAD))["called"] == ["a", "b", "c", "judge"]


def test_two_agents_can_wait_at_once():
    model = saying()
    graph = app(team(JUDGED, model, *(tool_user(name, approve)[0] for name in "ab")), checkpointer=InMemorySaver())
    pauses = graph.invoke(QUESTION, THREAD)["__interrupt__"]
    graph.invoke(Command(resume={pause.id: f"yes {n}" for n, pause in enumerate(pauses)}), THREAD)
    assert all(f"said yes {n}" in model.calls[0][-1].text for n in range(2))


def test_a_turn_that_is_never_resumed_leaves_nothing_behind():
    def wary(state):
        return approve() if len(state["messages"]) == 1 else "fine"

    model = saying(a=lambda messages: f"On {messages[-1].text}")
    graph = app(team(JUDGED, model, Agent(name="b", runnable=RunnableLambda(wary))), checkpointer=InMemorySaver())
    graph.invoke(QUESTION, THREAD)
    graph.invoke({"messages": [("user", "Never mind")]}, THREAD)
    assert "On Never mind" in model.calls[-1][-1].text


def escalate(runtime: ToolRuntime) -> Command:
    """Hands over to a person."""
    messages = [*runtime.state["messages"], ToolMessage("Passed on", tool_call_id=runtime.tool_call_id)]
    return Command(graph=Command.PARENT, goto="person", update={"messages": messages})


def with_person(node, **options):
    graph = StateGraph(MessagesState).add_node("desk", node).add_edge(START, "desk")
    return graph.add_node("person", lambda _: {"messages": [("ai", "A person here")]}).compile(**options)


@both_ways
@pytest.mark.parametrize("topology", [CHAIN, JUDGED, RULES["exit 1"]])
def test_a_handoff_reaches_the_parent_without_the_inner_working(call, topology):
    model = saying()
    state = call(with_person(team(topology, model, tool_user("b", escalate)[0])), QUESTION)
    assert [turn.text for turn in state["messages"]] == ["What is it?", "", "Passed on", "A person here"]
    assert set(map(speaker, model.calls)) <= {"a"}


def test_a_function_can_hand_off_and_a_handoff_with_nowhere_to_go_raises():
    agent = Agent(name="b", runnable=RunnableLambda(lambda _: Command(graph=Command.PARENT, goto="person")))
    assert with_person(team(CHAIN, saying(), agent)).invoke(QUESTION)["messages"][-1].text == "A person here"
    with pytest.raises(TeamError, match="'person'.*no parent"):
        team(CHAIN, saying(), agent).invoke(QUESTION)


@both_ways
def test_handoffs_at_once_are_followed_if_they_agree_and_raise_if_not(call):
    def handing(*places):
        commands = [RunnableLambda(lambda _, to=to: Command(graph=Command.PARENT, goto=to)) for to in places]
        members = [Agent(name=name, runnable=command) for name, command in zip("ab", commands, strict=True)]
        return call(with_person(team(JUDGED, saying(), *members)), QUESTION)

    assert [turn.text for turn in handing("person", "person")["messages"][1:]] == ["A person here"]
    with pytest.raises(TeamError, match="'a' to 'person', 'b' to 'sales'"):
        handing("person", "sales")


@pytest.mark.filterwarnings("error")
def test_a_handoff_waits_out_another_agents_interrupt(tmp_path, caplog):
    node = team(JUDGED, saying(), tool_user("a", approve)[0], tool_user("b", escalate)[0])
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        graph = with_person(node, checkpointer=saver)
        assert graph.invoke(QUESTION, THREAD)["__interrupt__"]
        state = graph.invoke(Command(resume="yes"), THREAD)
    assert [turn.text for turn in state["messages"]] == ["What is it?", "", "Passed on", "A person here"]
    assert not caplog.records


async def test_cancelling_stops_the_calls_in_flight():
    started, stopped, model = asyncio.Barrier(3), asyncio.Barrier(3), saying()

    async def slow(state):
        try:
            await started.wait()
            await asyncio.Event().wait()
        finally:
            waiting.append(asyncio.create_task(stopped.wait()))

    waiting, members = [], [Agent(name=name, runnable=RunnableLambda(slow), safe=True) for name in "ab"]
    running = asyncio.create_task(app(team(JUDGED, model, *members)).ainvoke(QUESTION))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await asyncio.wait_for(stopped.wait(), 30)
    assert not model.calls


async def test_a_blocking_call_works_inside_a_running_loop():
    assert account(app(team(JUDGED, saying())).invoke(QUESTION))["calls"] == 3


@both_ways
def test_thirty_agents_in_a_row_fit_a_small_recursion_limit(call):
    row = Topology(nodes=[f"n{i}" for i in range(30)], edges=[(i, i + 1) for i in range(29)]).up_to(29)
    assert account(call(app(team(row, saying())), QUESTION, {"recursion_limit": 3}))["calls"] == 30


def test_a_wide_team_runs_at_once_when_invoked():
    names, together = [f"n{i}" for i in range(40)], threading.Barrier(40, timeout=10)
    model = saying(**dict.fromkeys(names, lambda _: str(together.wait())))
    assert account(app(team(Topology(nodes=names), model, limits=Limits(attempts=1))).invoke(QUESTION))["failed"] == {}


def test_the_callers_own_limit_on_concurrency_holds():
    seen, names = set(), [f"n{i}" for i in range(8)]
    note = RunnableLambda(lambda state, config: str(seen.add(config.get("max_concurrency"))))
    members = [Agent(name=name, runnable=note) for name in names]
    app(team(Topology(nodes=names), saying(), *members)).invoke(QUESTION, {"max_concurrency": 2})
    assert seen == {2}


def failing(times, then="4"):
    errors = [ConnectionError("reset")] * times

    def script(_):
        if errors:
            raise errors.pop()
        return then

    return script


@both_ways
def test_a_flaky_call_is_retried_and_an_agent_that_still_fails_is_left_out(call):
    model = saying(a=failing(2), b=failing(99))
    state = call(app(team(JUDGED, model, limits=Limits(attempts=3, backoff=0))), QUESTION)
    assert account(state)["failed"] == {"b": "'b' failed: ConnectionError: reset"}
    assert Counter(map(speaker, model.calls)) == {"a": 3, "b": 3, "judge": 1}
    assert heard(model.calls[-1]) == ["a"]


@both_ways
def test_an_agent_that_hangs_is_left_out(call):
    release = threading.Event()

    async def hang(_):
        await asyncio.Event().wait()

    hung = Agent(name="b", runnable=RunnableLambda(lambda _: release.wait(), hang))
    state = call(team(RULES["vote"], saying(a="4"), hung, limits=Limits(timeout=0.5, backoff=0)), QUESTION)
    release.set()
    assert "no reply within" in account(state)["failed"]["b"]


@pytest.mark.parametrize("rule", RULES)
def test_a_team_with_no_answer_raises(rule):
    with pytest.raises(TeamError, match="'b' gave an empty reply"):
        app(team(RULES[rule], saying(a=KeyError("x"), b=""))).invoke(QUESTION)


def test_a_failed_judge_gives_way_to_a_vote():
    state = team(JUDGED, saying(a="4", b="4", judge=KeyError())).invoke(QUESTION)
    assert (account(state)["decided_by"], list(account(state)["failed"])) == ("vote", ["judge"])


@pytest.mark.parametrize(("safe", "issued"), [(False, 1), (True, 2)])
def test_only_a_safe_agent_is_retried_whole(safe, issued):
    def refund() -> str:
        """Refunds."""
        refunds.append(1)
        return "done"

    def script(messages):
        if messages[-1].type == "tool":
            return report(messages)
        return AIMessage("", tool_calls=[{"name": "refund", "args": {}, "id": str(uuid4())}])

    refunds, report = [], failing(1)
    agent = Agent(name="b", runnable=create_agent(ScriptedModel(script=script), [refund]), safe=safe)
    state = app(team(JUDGED, saying(), agent)).invoke(QUESTION)
    assert (len(refunds), "b" in account(state)["failed"]) == (issued, not safe)


def test_an_agent_with_side_effects_is_neither_repeated_nor_rehearsed():
    refunds = []
    agent = Agent(name="a", runnable=RunnableLambda(refunds.append))
    with pytest.raises(InputError, match="only once"):
        team(Topology(nodes=list("aa")), saying(), agent)
    for subject in (Topology.single("a"), app(agent.runnable)):
        with pytest.raises(InputError, match="safe=True"):
            topoplug.evaluate(subject, [agent], toy_tasks(2), model=saying(), scorer="number")
    assert not refunds


def test_a_team_can_be_one_of_a_supervisors_agents():
    def script(messages):
        if messages[-1].type == "tool":
            return "Done"
        return AIMessage("", tool_calls=[{"name": "transfer_to_desk", "args": {}, "id": "1"}])

    desk = team(JUDGED, saying()).builder.compile(name="desk")
    state = create_supervisor([desk], model=ScriptedModel(script=script)).compile().invoke(QUESTION)
    said = [turn.text for turn in state["messages"] if turn.type == "ai" and not turn.tool_calls]
    assert said == ["judge speaks here", "Done"]

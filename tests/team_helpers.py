"""What the tests of `create_team` share."""

import asyncio
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from helpers import QUICK, agents
from topoplug import Agent, Decision, Exit, Topology, create_team
from topoplug.testing import ScriptedModel

THREAD = {"configurable": {"thread_id": "one"}}
JUDGED = Topology(nodes=list("ab"))
RULES = {
    "judge": JUDGED,
    "vote": Topology(nodes=list("ab"), decision=Decision.over([0, 1], "vote")),
    "last": Topology(nodes=list("ab"), edges=[(0, 1)], decision=Decision.over([1])),
    "exit 1": Topology(nodes=list("aba"), decision=Decision.over([2]), exits=[Exit(nodes=(0, 1))]),
}


def team(topology, model, *given, **options):
    """The nodes that no given agent plays are prompt agents."""
    rest = agents(*sorted(set(topology.nodes) - {agent.name for agent in given}))
    options = {"limits": QUICK, "reader": "number"} | options
    return create_team([*given, *rest], designer=topology, model=model, **options).compile()


def app(node, state=MessagesState, **options):
    return StateGraph(state).add_node("desk", node).add_edge(START, "desk").compile(**options)


def tool_user(name, tool, **fields):
    """An agent that calls its tool once and reports the result, and its model."""

    def script(messages):
        if messages[-1].type == "tool":
            return f"The tool said {messages[-1].text}"
        return AIMessage("", tool_calls=[{"name": tool.__name__, "args": {}, "id": str(uuid4())}])

    model = ScriptedModel(script=script)
    return Agent(name=name, runnable=create_agent(model, [tool]), **fields), model


def blocking(graph, *arguments, **options):
    return graph.invoke(*arguments, **options)


def awaited(graph, *arguments, **options):
    return asyncio.run(graph.ainvoke(*arguments, **options))

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import topoplug
from helpers import account, train_toy
from team_helpers import THREAD, app
from topoplug import Agent, InputError, Topology, create_team
from topoplug.testing import toy_agents, toy_model, toy_tasks

BREAD, SHIP = toy_tasks(2, start=1000)
LIAR, BAKER, SAILOR = toy_agents()
COOK, CLERK = BAKER.model_copy(update={"name": "cook"}), Agent(name="clerk", description="Files tax returns.")


@pytest.fixture(scope="module")
def router():
    return train_toy("argdesigner")


def served(designer, agents, **options):
    return app(create_team(agents, designer=designer, model=toy_model()).compile(), **options)


def test_a_follow_up_stays_with_its_agents_until_the_topic_changes(router):
    graph = served(router, toy_agents(), checkpointer=InMemorySaver())
    turns = [BREAD.question, "Yes, do that.", SHIP.question, "Are you sure?"]
    called = [account(graph.invoke({"messages": [("user", turn)]}, THREAD))["called"] for turn in turns]
    assert called[0] == called[1] != called[2] == called[3]


def test_an_app_that_holds_a_team_measures_as_the_designer_does(router):
    tasks, settings = toy_tasks(6, start=1000), {"model": toy_model(), "scorer": "number"}
    direct = topoplug.evaluate(router, toy_agents(), tasks, **settings)
    whole = topoplug.evaluate(served(router, toy_agents()), [], tasks, safe=True, **settings)
    assert (whole.accuracy, whole.tokens, whole.calls) == (direct.accuracy, direct.tokens, direct.calls)


@pytest.mark.parametrize(
    ("agents", "change", "called"),
    [
        ([LIAR, COOK, SAILOR], "missing: baker; new: cook", "cook"),
        ([BAKER, SAILOR], "missing: liar", "baker"),
        ([LIAR, BAKER, SAILOR, CLERK], "new: clerk", "baker"),
    ],
)
def test_a_designer_that_reads_descriptions_adapts_and_says_so(router, agents, change, called):
    with pytest.warns(UserWarning, match=change):
        graph = served(router, agents)
    state = graph.invoke({"messages": BREAD.messages})
    assert called in account(state)["called"]
    assert topoplug.scorers.number(state["messages"][-1].text, BREAD) == 1


def test_a_fixed_designer_refuses_missing_agents_and_never_calls_new_ones():
    chain = train_toy("chain")
    with pytest.raises(InputError, match="missing: baker; new: cook"):
        served(chain, [LIAR, COOK, SAILOR])
    with pytest.warns(UserWarning, match="new: clerk.*never called"):
        served(chain, [*toy_agents(), CLERK])
    with pytest.raises(InputError, match="Unknown agent 'baker'"):
        served(Topology.single("baker"), [COOK])
    with pytest.raises(InputError, match="topoplug.load"):
        served("runs/desk", toy_agents())

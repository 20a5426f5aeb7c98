import pytest

from helpers import agents, saying, train_toy
from topoplug.testing import InitializerContract

ALL_FORWARD = {"ab", "ac", "ad", "bc", "bd", "cd"}


@pytest.mark.parametrize(
    ("method", "edges"),
    [
        ("complete", ALL_FORWARD),
        ("mesh", ALL_FORWARD),
        ("chain", {"ab", "bc", "cd"}),
        ("star", {"ab", "ac", "ad"}),
        ("layered", {"ac", "ad", "bc", "bd"}),
    ],
)
def test_one_round_in_the_given_order_then_a_judge(method, edges):
    model = saying()
    topology = train_toy(method, 0, model, team=agents(*"abcd")).design("anything")
    assert topology.nodes == tuple("abcd")
    assert {topology.nodes[i] + topology.nodes[j] for i, j in topology.edges} == edges
    assert (topology.decision.rule, topology.decision.inputs, model.calls) == ("judge", (0, 1, 2, 3), [])


def test_single_is_the_first_agent_with_no_judge():
    topology = train_toy("single", team=agents(*"ba")).topology
    assert (topology.nodes, topology.decision.rule) == (("b",), "last")


def test_in_a_debate_each_agent_hears_all_of_the_first_round_its_own_reply_included():
    topology = train_toy("debate", team=agents(*"ab")).topology
    assert (topology.nodes, topology.parents()) == (tuple("abab"), [[], [], [0, 1], [0, 1]])
    assert topology.decision.inputs == (2, 3)


def test_random_depends_on_the_seed_alone():
    graphs = [train_toy("random", team=agents(*"abcde"), seed=seed).topology for seed in (0, 0, 1)]
    assert graphs[0] == graphs[1] != graphs[2]


class TestDebate(InitializerContract):
    plugin = "debate"

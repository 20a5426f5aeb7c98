import sys
from pathlib import Path

import pytest

import topoplug
from helpers import account, registered
from topoplug import InputError, Options, load_project
from topoplug.testing import toy_agents, toy_tasks

MODULE = """
from langchain_core.runnables import RunnableLambda
from topoplug import scorers
from topoplug.testing import toy_agents, toy_model, toy_tasks

model, score, held_out, refunds = toy_model(), scorers.number, toy_tasks(4, start=1000), []
refund = RunnableLambda(lambda state: refunds.append(state) or "Refunded")
"""
FILE = """
method = "chain"
model = "shop:model"
scorer = "shop:score"
pool = "shop:toy_agents"
train = { name = "shop:toy_tasks", count = 8 }
test = "shop:held_out"
agents = [{ name = "refunds", runnable = "shop:refund", stand_in_prompt = "Pretend.", version = "2" }]
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "shop.py").write_text(MODULE)

    def write(text, name="topoplug.toml"):
        (tmp_path / name).write_text(text)
        return load_project(tmp_path)

    yield write
    sys.modules.pop("shop", None)


@pytest.mark.parametrize(("name", "head"), [("topoplug.toml", ""), ("pyproject.toml", "[tool.topoplug]")])
def test_python_trains_measures_and_serves_from_a_file_that_names_modules(write, tmp_path, name, head):
    project = write(head + FILE, name)
    project.train()
    assert (tmp_path / "runs/team").is_dir()
    assert (len(project.train_tasks), project.evaluate().tasks, sys.modules["shop"].refunds) == (8, 4, [])
    with pytest.warns(UserWarning, match="'refunds' may have side effects"):
        state = project.team().compile().invoke({"messages": toy_tasks(1)[0].messages})
    assert account(state)["called"] == ["liar", "baker", "sailor", "judge"]
    project.team(topoplug.Topology.single("refunds")).compile().invoke({"messages": toy_tasks(1)[0].messages})
    assert len(sys.modules["shop"].refunds) == 1


def test_a_pyproject_needs_its_table_and_yields_to_topoplug_toml(write):
    with pytest.raises(InputError, match=r"no \[tool.topoplug\]"):
        write("[project]", "pyproject.toml")
    assert write(FILE).path.name == "topoplug.toml"


def test_pools_task_sets_scorers_and_presets_come_from_plugins(write, registry, tmp_path):
    class Notes(Options):
        count: int = 1
        folder: Path

    def notes(options):
        assert options.folder == tmp_path / "data"
        return toy_tasks(options.count)

    registered(registry, "pool", "toys", lambda _: toy_agents())
    registered(registry, "taskset", "notes", notes, Notes)
    registered(registry, "scorer", "lenient", lambda reply, task: 1)
    registered(registry, "preset", "long", lambda _: ("chain", {"chain": {"rounds": 2}}))
    project = write("""
        method = "long"
        model = "shop:model"
        scorer = "lenient"
        pool = "toys"
        train = { name = "notes", count = 3, folder = "data" }
    """)
    designer = project.train()
    assert len(designer.topology.nodes) == 6
    assert project.evaluate(designer, project.train_tasks).accuracy == 1


def test_paths_in_options_are_relative_to_the_file(write, tmp_path):
    project = write(FILE + 'options.topoprior = { prior = "prior", runs = ["a", "/b"], encoder = "some/name" }')
    expected = {"prior": str(tmp_path / "prior"), "runs": [str(tmp_path / "a"), "/b"], "encoder": "some/name"}
    assert project.options("topoprior") == {"topoprior": expected}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shop:toy_agents", "nobody", "pool: Unknown pool 'nobody'"),
        ("shop:toy_agents", "shop:refund", "pool: 'shop:refund' "),
        ("shop:toy_agents", "shop:held_out", "pool: .*Agent"),
        ("count", "cuont", "train: .*cuont"),
        ('"shop:toy_tasks", count = 8', '"shop:toy_agents"', "train: .*Task"),
        ('"shop:model"', '{ name = "shop:model", max_tokens = 9 }', "model: .*takes no max_tokens"),
        ("shop:model", "shop:score", "model: A model is"),
        ("shop:score", "shop:held_out", "scorer: .*not a function"),
        ("shop:refund", "shop:lost", "agents.0: 'shop:lost' cannot be imported"),
        ('version = "2"', 'prompt = "Hi"', "agents.0: .*both a prompt and a runnable"),
    ],
)
def test_an_error_names_the_file_and_the_key(write, old, new, message):
    with pytest.raises(InputError, match=f"topoplug.toml: {message}"):
        write(FILE.replace(old, new)).train()

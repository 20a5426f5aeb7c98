"""Edited agents, models and scorers are noticed, and unedited ones cost nothing to recognise."""

import random
import warnings
from datetime import datetime
from types import ModuleType
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_ollama import ChatOllama

import topoplug
from helpers import compare_toy, measure_one, number_in, saying, sixes, solver, train_toy
from providers import Provider
from topoplug import Agent, InputError
from topoplug.scorers import Judge
from topoplug.testing import ScriptedModel, toy_agents, toy_model

SHORT = {"agentprune": {"steps": 1}}


def desk(model, prompt="Be right.", fee=42, about="Gives the fee.", closing="Check it.", suffix=""):
    """A tool agent, a second model call and some plain code, each of which can be edited."""

    def lookup() -> str:
        return str(fee)

    lookup.__doc__ = about
    agent = create_agent(model, [lookup], system_prompt=prompt)

    def work(state):
        draft = agent.invoke(state)["messages"][-1]
        return model.invoke([("system", closing), ("user", draft.text)]).text + suffix

    return RunnableLambda(work)


def desk_model(**fields):
    def script(messages):
        if messages[-1].text.startswith("Question"):
            return AIMessage("", tool_calls=[{"name": "lookup", "args": {}, "id": str(uuid4())}])
        return messages[-1].text

    return ScriptedModel(script=script, **fields)


def trained(runnable, out, verb=topoplug.train, **settings):
    settings = {"model": saying(), "scorer": "number", "out": out, "resume": True} | settings
    return verb([solver(runnable)], sixes(6), method="agentprune", options=SHORT, **settings)


@pytest.mark.parametrize("edit", [{"prompt": "Be quick."}, {"fee": 41}, {"closing": "Copy it."}, {"suffix": "0"}])
def test_training_is_not_resumed_with_an_edited_runnable(edit, tmp_path):
    first, model = trained(desk(desk_model()), tmp_path), desk_model()
    assert trained(desk(model), tmp_path) == first
    with pytest.raises(InputError, match="the behaviour of 'a' has changed"):
        trained(desk(model, **edit), tmp_path)
    assert trained(desk(model, **edit), tmp_path, recheck=False) == first
    assert not model.calls
    assert get_llm_cache() is None


def test_an_edit_is_noticed_among_calls_that_are_made_at_once(tmp_path):
    def agent(prompt):
        prompts = [[("system", f"{prompt} {number}"), ("user", "42")] for number in range(6)]
        return RunnableLambda(lambda _: desk_model().batch(prompts)[0])

    assert trained(agent("One"), tmp_path) == trained(agent("One"), tmp_path)
    with pytest.raises(InputError, match="has changed"):
        trained(agent("Two"), tmp_path)


def test_todays_date_in_a_prompt_is_no_edit_and_another_in_the_reply_is(tmp_path):
    def agent(today, due="2027-03-01"):
        model = FakeListChatModel(responses=["The answer is 42"])  # which reports no usage
        return RunnableLambda(lambda _: f"Due {due}. " + model.invoke([("system", today), ("user", "Hi")]).text)

    first = trained(agent("It is Friday, January 1, 2027 (01/01/2027), 9:11 PM."), tmp_path)
    later = "It is Monday, February 15, 2027 (15/02/2027), 10:40 AM."
    assert trained(agent(later), tmp_path) == first
    with pytest.raises(InputError, match="has changed"):
        trained(agent(later, due="2027-03-03"), tmp_path)


async def test_an_async_only_runnable_is_checked_too(tmp_path):
    def agent(prompt):
        async def work(state):
            return await model.ainvoke([("system", prompt), ("user", "42")])

        return RunnableLambda(work)

    model = desk_model()
    await trained(agent("One"), tmp_path, topoplug.atrain)
    calls = len(model.calls)
    await trained(agent("One"), tmp_path, topoplug.atrain)
    with pytest.raises(InputError, match="has changed"):
        await trained(agent("Two"), tmp_path, topoplug.atrain)
    assert len(model.calls) == calls


def test_another_model_or_tool_inside_a_runnable_is_noticed(tmp_path):
    with Provider("ollama") as provider:
        trained(desk(provider.model("one")), tmp_path)
        calls = len(provider.requests)
        trained(desk(provider.model("one")), tmp_path)
        for edited in (desk(provider.model("two")), desk(provider.model("one"), about="Guesses the fee.")):
            with pytest.raises(InputError, match="has changed"):
                trained(edited, tmp_path)
    assert len(provider.requests) == calls


@pytest.mark.parametrize(
    "work",
    [
        lambda model: model.invoke([("system", f"It is {datetime.now()}, request {uuid4()}."), ("user", "42")]),
        lambda model: model.invoke([("system", f"Lucky number {random.random()}"), ("user", "42")]),
        lambda model: "".join(chunk.text for chunk in model.stream("42")),
        lambda model: f"{random.random()}. The answer is 42",
    ],
    ids=["time", "random prompt", "stream", "random reply"],
)
def test_what_differs_on_every_run_is_no_edit(work, tmp_path):
    first, model = trained(RunnableLambda(lambda _: work(desk_model())), tmp_path), desk_model()
    assert trained(RunnableLambda(lambda _: work(model)), tmp_path) == first
    assert not model.calls


def test_a_model_that_cannot_be_played_back_costs_one_call_which_is_counted(tmp_path):
    model = desk_model(cache=False)
    measure_one(5, runnable=desk(model), out=tmp_path)
    again = measure_one(5, runnable=desk(model), out=tmp_path, resume=True)
    assert (again.spent.calls, again.spent.tokens) == (3 * 5 + 1, model.tokens)


def test_an_evaluation_measures_an_edited_runnable_afresh(tmp_path):
    model = desk_model()
    found = [measure_one(4, runnable=desk(model, fee=fee), out=tmp_path, resume=True) for fee in (41, 42)]
    assert [each.accuracy for each in found] == [0, 1]
    assert found[1].spent.tokens == model.tokens


def test_a_comparison_runs_again_for_an_edited_agent_and_keeps_the_old_designer(tmp_path):
    def compared(fee, model):
        team = [solver(desk(desk_model(), fee=fee)), Agent(name="b", prompt="Guess.")]
        settings = {"methods": ["single"], "seeds": [0], "model": model, "out": tmp_path, "resume": True}
        return compare_toy(team=team, train=sixes(4), test=sixes(8)[4:], **settings)

    before, model = compared(41, saying()), saying()
    after = compared(42, model)
    assert (before["single"].accuracy.value, after["single"].accuracy.value) == (0, 1)
    assert "the behaviour of 'a' has changed" in after.notes[0]
    assert not any(len(call[-1].text) < 30 for call in model.calls), "the other agent's own replies are reused"
    assert topoplug.load(tmp_path / "single/seed-0/superseded-1").method == "single"


MARGIN = 1


def near(reply, task):
    return abs(int(reply) - 42) <= MARGIN


def graded(model, passing):
    return lambda reply, task: float(int(model.invoke(reply).text) >= passing)


def off_by_one(messages):
    return "43" if number_in(messages) == 5 else "42"


@pytest.mark.parametrize("kind", ["constant", "lambda", "model", "judge"])
def test_training_is_not_resumed_with_an_edited_scorer(kind, tmp_path, monkeypatch):
    grader = ScriptedModel(script=lambda messages: messages[-1].text)
    judges = [ChatOllama(model=name) for name in ("one", "two")]
    rulings = []

    def ruling(self, *_, **__):
        rulings.append(self.model)
        return ScriptedModel(script=lambda _: "Verdict: correct")._generate([])

    monkeypatch.setattr(ChatOllama, "_generate", ruling)
    old, new = {
        "constant": (near, near),
        "lambda": (lambda reply, task: 1, lambda reply, task: reply == "42"),
        "model": (graded(grader, 42), graded(grader, 43)),
        "judge": map(Judge, judges),
    }[kind]

    def train(scorer):
        settings = {"scorer": scorer, "options": SHORT, "out": tmp_path, "resume": True}
        return train_toy("agentprune", 50_000, ScriptedModel(script=off_by_one), sixes(6), [solver()], **settings)

    first, calls = train(old), len(grader.calls) + len(rulings)
    assert train(old) == first
    monkeypatch.setitem(globals(), "MARGIN", 0)
    with pytest.raises(InputError, match="the behaviour of the scorer has changed"):
        train(new)
    assert len(grader.calls) + len(rulings) == calls


def test_an_evaluation_marks_its_replies_again_with_an_edited_scorer(tmp_path):
    model = ScriptedModel(script=off_by_one)
    scorers = (lambda reply, task: 1, lambda reply, task: reply == "42")
    found = [measure_one(10, model, scorer=scorer, out=tmp_path, resume=True).accuracy for scorer in scorers]
    assert (found, len(model.calls)) == ([1, 0.9], 10)


def test_a_folder_is_refused_to_another_configurable_model_or_fallback(tmp_path):
    with Provider("openai") as provider:

        def configurable(name):
            return init_chat_model(
                f"openai:{name}", base_url=provider.url, api_key="none", configurable_fields=["seed"]
            )

        for number, make in enumerate(
            [configurable, lambda name: provider.model().with_fallbacks([provider.model(name)])]
        ):
            measure_one(1, make("one"), out=tmp_path / str(number))
            with pytest.raises(InputError, match="models' settings"):
                measure_one(1, make("two"), out=tmp_path / str(number), resume=True)


def members(**edits):
    liar, baker, _ = toy_agents()
    model = ChatOllama(model=edits.get("inner model", "one"))
    template = ChatPromptTemplate([("system", edits.get("template", "Be brief.")), ("placeholder", "{messages}")])
    return [
        liar.model_copy(update=edits.get("liar", {})),
        baker,
        Agent(name="desk", runnable=desk(model, **edits.get("desk", {})), safe=True),
        Agent(name="chain", runnable=template | model, stand_in="Pretend.", safe=True),
    ]


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"liar": {"description": "Is honest."}}, "the description of 'liar'"),
        ({"liar": {"prompt": "Be honest."}}, "the prompt of 'liar'"),
        ({"liar": {"model": ChatOllama(model="two")}}, "the model of 'liar'"),
        ({"liar": {"version": "2"}}, "the version of 'liar'"),
        ({"desk": {"prompt": "Hurry"}}, "the prompt of 'desk'"),
        ({"desk": {"closing": "Copy it."}}, "the prompt of 'desk'"),
        ({"desk": {"about": "Guesses."}}, "the prompt of 'desk'"),
        ({"template": "Be long."}, "the prompt of 'chain'"),
        ({"inner model": "two"}, "the model of 'desk'; the model of 'chain'"),
    ],
)
def test_serving_says_which_agents_are_not_those_of_training(edits, said, tmp_path):
    train_toy("chain", team=members()).save(tmp_path)
    designer = topoplug.load(tmp_path)
    with warnings.catch_warnings(action="error"):
        topoplug.create_team(members(), designer=designer, model=toy_model().with_retry())
    with pytest.warns(UserWarning, match=rf"changed since training \({said}\)"):
        topoplug.create_team(members(**edits), designer=designer, model=toy_model())


class Node:
    def __init__(self, prompt):
        self.prompt = prompt
        self.asked = []

    def __call__(self, state):
        self.asked.append(state)
        return self.prompt


def in_a_module(prompt):
    prompts = ModuleType("prompts")
    prompts.SYSTEM = prompt
    return lambda _: prompts.SYSTEM


def in_a_list(prompt):
    opening = [{"role": "system", "content": prompt}]
    return lambda _: opening[0]["content"]


def in_a_template(prompt):
    return ChatPromptTemplate([("system", "{rules}")]).partial(rules=prompt) | (lambda filled: filled.to_string())


@pytest.mark.parametrize("holder", [Node, in_a_module, in_a_list, in_a_template])
def test_a_prompt_is_found_wherever_it_is_usually_kept(holder):
    def team(prompt):
        return [solver(RunnablePassthrough() | holder(prompt))]

    same = team("请简短回答")
    designer = train_toy("single", team=same)
    same[0].runnable.invoke({})
    with warnings.catch_warnings(action="error"):
        topoplug.create_team(same, designer=designer, model=toy_model())
    with pytest.warns(UserWarning, match="the prompt of 'a'"):
        topoplug.create_team(team("请详细回答"), designer=designer, model=toy_model())


def test_serving_says_so_when_the_teams_model_is_another():
    with pytest.warns(UserWarning, match="the model of 'sailor'; the judge's model"):
        topoplug.create_team(toy_agents(), designer=train_toy("chain"), model=ChatOllama(model="two"))

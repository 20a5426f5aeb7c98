"""Each provider's errors, limits and replies, through its real client."""

import json
import math
import time
from email.utils import formatdate

import pytest
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langgraph.checkpoint.memory import InMemorySaver

import topoplug
from helpers import QUESTION, QUICK, measure_one, solver, train_toy
from providers import PROVIDERS, Fails, Provider, Raw, Says, bedrock_stream_error, events, limit_of, written_as
from topoplug import Budget, InputError, Limits, RunStopped, Task, TeamError, Topology


@pytest.fixture
def provider(request):
    with Provider(request.param) as running:
        yield running


def only(*names):
    return pytest.mark.parametrize("provider", names, indirect=True)


every = only(*PROVIDERS)


def team(model, limits=QUICK, runnable=None, **options):
    graph = topoplug.create_team([solver(runnable)], designer=Topology.single("a"), model=model, limits=limits)
    return graph.compile(**options)


def answer(model, **options):
    return team(model, **options).invoke(QUESTION)["messages"][-1]


@every
@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_gets_exactly_the_tries_that_the_limits_give(provider, status):
    provider.script = lambda body: Fails(status)
    with pytest.raises(TeamError):
        answer(provider.model(), limits=Limits(attempts=3, backoff=0))
    assert len(provider.requests) == 3


@every
async def test_an_outage_is_cured_by_a_later_try(provider):
    provider.at_first(Fails(500), Fails(429))
    state = await team(provider.model()).ainvoke(QUESTION)
    assert (state["messages"][-1].text, len(provider.requests)) == ("42", 3)


@only("anthropic", "openai")
def test_a_model_that_has_been_used_keeps_its_own_retries_and_lends_us_none(provider):
    model = provider.model()
    model.invoke("Hello")
    provider.script = lambda body: Fails(500, headers={"retry-after-ms": 1})
    with pytest.raises(TeamError):
        answer(model, limits=Limits(attempts=1))
    with pytest.raises(Exception, match="500"):
        model.invoke("Hello")
    assert len(provider.requests) == 1 + 1 + 3


@only("bedrock")
def test_botos_own_retries_count_as_tries(provider):
    provider.script = lambda body: Fails(500)
    with pytest.raises(TeamError):
        answer(provider.model(tries=2), limits=Limits(attempts=2, backoff=0))
    assert len(provider.requests) == 2


@every
@pytest.mark.parametrize(("status", "message"), [(403, "rejected the key"), (404, "not found")])
def test_a_fault_of_the_set_up_stops_the_run_at_once(provider, status, message):
    provider.script = lambda body: Fails(status)
    with pytest.raises(RunStopped, match=message):
        measure_one(1, provider.model())
    assert len(provider.requests) == 1


@every
def test_a_server_that_is_gone_is_an_outage(provider):
    model = provider.model()
    provider.__exit__()
    with pytest.raises(RunStopped, match="cannot be reached"):
        measure_one(1, model)


@pytest.mark.parametrize(
    ("provider", "reply", "message"),
    [
        ("openai", Fails(429, "You exceeded your quota.", more={"code": "insufficient_quota"}), "no credit"),
        ("anthropic", Fails(400, "Your credit balance is too low to access the API."), "no credit"),
        ("openrouter", Fails(402, "Insufficient credits."), "no credit"),
        ("gemini", Fails(400, "API key not valid. Please pass a valid API key."), "rejected the key"),
    ],
    indirect=["provider"],
)
def test_a_fault_of_the_account_is_known_under_any_status(provider, reply, message):
    provider.script = lambda body: reply
    with pytest.raises(RunStopped, match=message):
        measure_one(1, provider.model())
    assert len(provider.requests) == 1


@every
def test_a_rejected_question_scores_nothing_and_is_not_retried(provider):
    provider.on("Question 2:", Fails(400, "Malformed input."))
    found = measure_one(4, provider.model())
    assert (found.accuracy, found.failed, found.voided, len(provider.requests)) == (0.75, 1, 0, 4)


@only(*(name for name in PROVIDERS if name != "ollama"))
def test_a_filtered_reply_is_a_failure_whatever_it_says(provider):
    provider.on("Question 2:", Says("42", ending="filter"))
    found = measure_one(4, provider.model())
    assert (found.accuracy, found.failed, found.voided) == (0.75, 1, 0)
    assert "filter" in found.errors[2]


@only("openai")
@pytest.mark.parametrize("kind", ["agent", "chain"])
def test_a_refusal_inside_a_runnable_is_a_failure_too(provider, kind):
    provider.on("Question 2:", Says("42", ending="filter"))
    model = provider.model()
    runnable = create_agent(model, []) if kind == "agent" else model | StrOutputParser() | "Answer: {}".format
    assert measure_one(4, runnable=runnable).failed == 1


@pytest.mark.parametrize(
    ("provider", "reply"),
    [
        ("openrouter", Fails(403, "This model requires moderation, and your input was flagged.")),
        ("openai", Fails(403, "Your input was flagged.")),
        ("azure", Fails(400, "The prompt triggered the content management policy.", more={"code": "content_filter"})),
    ],
    indirect=["provider"],
)
def test_moderation_fails_its_questions_however_many_and_is_no_fault_of_the_key(provider, reply):
    provider.script = lambda body: Says() if "Question 2:" in json.dumps(body) else reply
    found = measure_one(50, provider.model())
    assert (found.accuracy, found.failed) == (0.02, 49)


@only("openai", "azure", "openrouter")
@pytest.mark.parametrize("inside", [False, True])
def test_a_reply_that_ends_in_an_error_is_asked_for_again(provider, inside):
    provider.at_first(Says("First take 6", ending="error"))
    model = provider.model()
    served = answer(model, runnable=create_agent(model, []) if inside else None)
    assert (served.text, served.usage_metadata["total_tokens"]) == ("42", sum(provider.bills))


@pytest.mark.parametrize(
    ("provider", "reply", "tries"),
    [
        ("anthropic", events({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}), 2),
        ("anthropic", events({"type": "error", "error": {"type": "invalid_request_error", "message": "No"}}), 1),
        ("openai", events({"error": {"code": 502, "message": "Busy"}}), 2),
        ("openai", events({"error": {"code": 400, "message": "No"}}), 1),
        ("gemini", events({"error": {"code": 503, "message": "Busy", "status": "UNAVAILABLE"}}), 2),
        ("ollama", Raw(b'{"error": "server busy"}\n'), 2),
        ("bedrock", bedrock_stream_error("throttlingException"), 2),
        ("bedrock", bedrock_stream_error("serviceUnavailableException"), 2),
        ("bedrock", bedrock_stream_error("validationException"), 1),
    ],
    indirect=["provider"],
)
def test_an_error_inside_a_stream_is_retried_if_that_could_cure_it(provider, reply, tries):
    provider.script = lambda body: reply
    graph = team(provider.model(disable_streaming=False), Limits(attempts=2, backoff=0))
    with pytest.raises(TeamError):
        list(graph.stream(QUESTION, stream_mode="messages", subgraphs=True))
    assert len(provider.requests) == tries


@only("openai", "openrouter")
@pytest.mark.parametrize("data", [b'{"error": {"code": 502, "message": "Gone"}}', b'{"choices": ['])
def test_an_error_or_nonsense_under_the_status_200_is_retried(provider, data):
    provider.at_first(Raw(data))
    assert answer(provider.model()).text == "42"


RETRY_INFO = {"details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}]}


@pytest.mark.parametrize(
    ("provider", "headers", "more", "seconds"),
    [
        *((name, {"Retry-After": "7"}, {}, 7) for name in PROVIDERS if name != "ollama"),
        ("openai", {"Retry-After": "9", "retry-after-ms": "7500"}, {}, 7.5),
        ("azure", {"x-ms-retry-after-ms": "7000"}, {}, 7),
        ("openai", {"Retry-After": "date"}, {}, 60),
        ("openai", {"Retry-After": "100000"}, {}, 120),
        ("openai", {"Retry-After": "soon"}, {}, 0),
        ("openai", {"Retry-After": "-3"}, {}, 0),
        ("gemini", {}, RETRY_INFO, 7),
    ],
    indirect=["provider"],
)
def test_each_way_of_asking_for_a_pause_is_honoured(provider, headers, more, seconds, monkeypatch):
    waits, model = [], provider.model()
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)
    if headers.get("Retry-After") == "date":
        headers = {"Retry-After": formatdate(time.time() + 60, usegmt=True)}
    provider.at_first(Fails(429, headers=headers, more=more))
    assert (answer(model).text, waits) == ("42", [seconds])


@every
def test_far_from_the_cap_a_budget_changes_no_request(provider):
    model = provider.model()
    for budget in (None, Budget()):
        measure_one(1, model, budget=budget)
    assert provider.requests[0] == provider.requests[1]


@every
def test_near_the_cap_a_reply_that_we_cut_is_never_scored(provider):
    lengths = iter([5, 5])
    provider.script = lambda body: Says(tokens=next(lengths, 5000))
    found = measure_one(30, provider.model(), budget=Budget(tokens=40_000))
    assert (found.accuracy, found.failed) == (1, 0)
    assert 30 - found.unaffordable >= 5
    assert found.spent.tokens == sum(provider.bills) <= 40_800
    assert any(map(limit_of, provider.requests))


@only("openai", "gemini", "bedrock")
@pytest.mark.parametrize("most", [0, 2048])
def test_a_provider_that_refuses_our_limit_is_asked_without_it(provider, most):
    provider.script = lambda body: Fails(400, "Bad limit.") if (limit_of(body) or 0) > most else Says()
    found = measure_one(12, provider.model(), budget=Budget(tokens=20_000), limits=Limits(concurrency=1))
    assert (found.accuracy, found.failed, found.unaffordable, len(provider.requests)) == (1, 0, 0, 13)


@only("openai")
def test_no_limit_is_sent_above_the_models_own_maximum(provider):
    provider.script = lambda body: Says(tokens=900)
    measure_one(5, provider.model(profile={"max_output_tokens": 1000}), budget=Budget(tokens=20_000))
    assert not any(map(limit_of, provider.requests))


THINKING = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}


@pytest.mark.parametrize(
    ("provider", "options"),
    [
        ("anthropic", THINKING),
        ("bedrock", {"max_tokens": 16_000, "additional_model_request_fields": THINKING}),
        ("gemini", {"max_output_tokens": 16_000, "thinking_budget": 10_000}),
    ],
    indirect=["provider"],
)
def test_a_thinking_models_limit_is_never_lowered_and_the_budget_is_still_used(provider, options):
    provider.script = lambda body: Says(tokens=480)
    found = measure_one(20, provider.model(**options), budget=Budget(tokens=5000))
    assert set(map(limit_of, provider.requests)) == {16_000}
    assert (found.accuracy, found.spent.tokens) == (1, 5000)


@every
def test_a_folder_is_refused_to_another_model(provider, tmp_path):
    measure_one(1, provider.model("one"), out=tmp_path)
    measure_one(1, provider.model("one"), out=tmp_path, resume=True)
    for other in (provider.model("other"), provider.model("one", temperature=0.3)):
        with pytest.raises(InputError, match="holds another run"):
            measure_one(1, other, out=tmp_path, resume=True)
    assert len(provider.requests) == 1


@only("anthropic")
def test_an_answer_holds_no_request_for_a_tool(provider):
    def look() -> str:
        """Looks it up."""

    blocks = [{"type": "text", "text": "Let me look."}, {"type": "tool_use", "id": "t", "name": "look", "input": {}}]
    provider.at_first(Says(ending="tool_use", more={"content": blocks}))
    graph = team(provider.model().bind_tools([look]), checkpointer=InMemorySaver())
    for _ in range(2):
        graph.invoke(QUESTION, {"configurable": {"thread_id": "1"}})
    assert provider.requests[1]["messages"][1] == {"role": "assistant", "content": "Let me look."}


@only("openai")
def test_an_answer_adds_up_the_cached_and_reasoning_tokens_of_its_team(provider):
    usage = written_as("openai", Says())["usage"]
    usage |= {"prompt_tokens_details": {"cached_tokens": 16}, "completion_tokens_details": {"reasoning_tokens": 3}}
    provider.script = lambda body: Says(more={"usage": usage})
    model = provider.model()
    members = [solver(), topoplug.Agent(name="b", runnable=create_agent(model, []))]
    graph = topoplug.create_team(members, designer=Topology(nodes=["a", "b"]), model=model).compile()
    figures = graph.invoke(QUESTION)["messages"][-1].usage_metadata
    assert (figures["input_token_details"], figures["output_token_details"]) == ({"cache_read": 48}, {"reasoning": 9})


@only("ollama")
def test_eki_reads_ollamas_log_probabilities(provider):
    def script(body):
        chance = 1 / (2 + len(body["messages"][-1]["content"]) // 40)
        top = [{"token": "B", "logprob": math.log(1 - chance)}, {"token": "A", "logprob": math.log(chance)}]
        said = "A" if "liar" in json.dumps(body) else "B"
        tokens = [{"token": said, "logprob": 0, "top_logprobs": top}]
        return Says(said, more={"logprobs": tokens} if body.get("logprobs") else {})

    def utilities(**eki):
        tasks = [Task(question=f"Pick {n}.", answer="B") for n in range(3)]
        options = {"eki": {"coverage": 1, "particles": 10} | eki, "agentprune": {"steps": 1}}
        designer = train_toy("eki+agentprune", 100_000, provider.model(), tasks, scorer="choice", options=options)
        return designer.result.diagnostics["eki"]["utilities"]

    provider.script = script
    assert utilities() != utilities(log_probabilities=False)

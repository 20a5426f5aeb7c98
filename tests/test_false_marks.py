"""Replies that hold the expected answer without giving it, and those that give it in JSON."""

import json
import random

import pytest

import topoplug
from topoplug import InputError, Task
from topoplug.scorers import choice, exact, number, read_choice, read_exact, read_number


def task(answer):
    return Task(question="How many?", answer=answer)


FRAMES = ["{}", "The answer is {}.", "The answer is ${}$.", r"First 7. So \boxed{{{}}}", "<answer>{}</answer>"]
FORMULAS = [
    *[r"1 - \frac{1}{e}", r"1 + \frac{1}{\mathrm{e}}", "1 - 1/e", "1-e", "e - 1", "e-1", "x + 3", "x^2 + 1", "n -1"],
    *["2x", "3 + 4i", "1/e", "x/2", "2 * sqrt(5)", "9sqrt(2)", "sqrt(89)", "(1 + √5)/2", r"\sqrt[3]{4}", "2(x + 1)"],
    *[r"\ln 2", r"\log_2 8", r"2\ln 3", r"\sin(30)", "f(1)", r"\frac{\pi}{2}", r"\frac{1}{x + 2}", r"e^{2 + x}"],
    *[
        r"3 \pm 1",
        r"\pm 3",
        "±3",
        r"2 \cdot k",
        r"3 \times 4",
        "2**10",
        "5! + 1",
        r"\binom{5}{2}",
        r"x \geq 5",
        "x < 5",
    ],
    *["2 x", "3 e^{2}", "2 + A", "|-3|"],
    *[r"4\omega", r"\frac{1}{2} \left( \sqrt{3} + 4 \right)", "(2)^n", "y = 2x + 1", "12 - 5", r"\pi - 3", "7 - π"],
]
PAIRS = [
    *["1331 and 1728", "1331, 1728", "1331; 1728", "2,-1", "(3, 4)", "[3, 4]", r"\{3, 4\}", "1, 2, and 3", "3 to 4"],
    *["x = 2 or x = 3", "x = 2, y = 3", "x_1 = 2, x_2 = 3", "between 5 and 6", "5 (or 6)", "5, or maybe 6", "5 or six"],
    *["5 apples or 6 apples", "5 cups and 6 plates", "**5** or **6**", r"2, \sqrt{3}", r"2 \text{ and } 3", "2 or π"],
    *[r"[0, \infty)", r"12 \quad 17", r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}"],
    *["five or six", "2 hours and 30 minutes", "2 hours 30 minutes", "5和6", r"\frac{1}{2}, \frac{1}{3}"],
]


@pytest.mark.parametrize("answer", FORMULAS + PAIRS)
def test_part_of_an_answer_is_no_number(answer):
    replies = [frame.format(answer) for frame in FRAMES] + [json.dumps({"work": "It is 7.", "answer": answer})]
    assert [reply for reply in replies if read_number(reply) is not None] == []


@pytest.mark.parametrize(
    "reply",
    [
        r"The roots are \boxed{2} and \boxed{3}.",
        r"So $x = \boxed{2}$ or $x = \boxed{3}$.",
        r"At first \boxed{12}. Final answer: \boxed{}",
        r"At first \boxed{12}. Final answer: \boxed{",
        r"At first \boxed{12}. Then \boxed{\text{ }}",
        r"At first \boxed{12}. Then \boxed{x}",
        r"At first \boxed{12}. Final answer: there is no such number.",
        r"\boxed{12}. No, that is wrong.",
        "The answer is 12. That is incorrect.",
        "The answer is 12.\nLet me check the sum.\nWait, I made a mistake.",
        "<answer>12</answer> <answer></answer>",
        r"\boxed{12} is wrong.",
        r"~~\boxed{12}~~",
        r"\boxed{5!}",
        "The answer is not 12.",
        "The answer is greater than 12.",
        "There are 12 so far. The answer is infinite.",
        "#DIV/0!",
    ],
)
def test_an_answer_that_does_not_stand_is_no_number(reply):
    assert read_number(reply) is None


@pytest.mark.parametrize(
    "reply",
    [
        r"\boxed{12}. No, that is wrong. The answer is 18.",
        r"\boxed{12}. Oops, I forgot the tax. So the answer is 18.",
        r"\boxed{12}. Wait, it should be 18.",
        r"\boxed{12}. Scratch that: she makes $18.",
        r"\boxed{} was my first try. The answer is 18.",
        r"\boxed{18}. I have put it in \boxed{} as asked.",
        r"\boxed{18}, \boxed{18}",
        r"\boxed{18}. Wait, let me check step 2. Yes, the answer is correct.",
        r"\boxed{18}. Final answer: see above.",
        r"\boxed{20 - 2 = 18}",
        r"\boxed{6\pi \approx 18}",
        r"\boxed{18_{10}}",
        "She makes $18. That is my final answer.",
        "Final answer:\nShe sells what is left.\nShe makes $18.",
        "The answer is 18. Agent 2 got 20. That is wrong.",
        "The answer is 18. I made a mistake in my earlier reply, which said 20.",
        "The answer is 18, 2 more than before.",
        "The answer is 18 and 20 is too many.",
        "The answer is 18 and the rest are spare.",
        "The answer is 18 - a fair price.",
        "The answer is 18 minutes or 0.3 hours.",
        "The answer is 18 or 18.0",
        "The answer is $18/h.",
        "The answer is 18x faster.",
        "The answer is 18kg.",
        "The answer is 18 m/s^2.",
        "The answer is an 18-inch pipe.",
        "The answer is 18!",
        "She makes 18, not 20.",
        "The price rose from 12 to 18.",
        "Total - 18",
        "* 18",
        "> 18",
        "9 eggs -> 18",
        "It is _18_.",
    ],
)
def test_an_answer_that_stands_is_read(reply):
    assert read_number(reply) == "18"


@pytest.mark.parametrize(
    "reply",
    [
        '{"work": "The final answer is 2.", "answer": "165"}',
        r'{"answer": 165, "work": "So \\boxed{2}."}',
        'Here it is:\n```json\n{\n  "work": "Final answer: 2",\n  "answer": "165"\n}\n```\nThe final answer is 2 sums.',
        '{"work": "Final answer: 2\nwith "quotes" and \\sqrt{4}"\n "answer": "165",}',
        "{'work': 'Final answer: 2', 'Answer': '165'}",
        '{"work": "Final answer: 2", "answer": "165"',
        '{"work": "Final answer: 2", "answer": "165',
        '{"answer": "165", "work": "Final answer: 2, beca',
        '{"answer": "165", "steps": [{"answer": 2}]}',
        '{"steps": [{"answer": 2}], "answer": "165"}',
        '{"final_answer": 165, "answer": 2}',
        '{"result": {"answer": 165}, "confidence": 2}',
        r'{"answer": "165", "work": "Another said {\"answer\": 2}."}',
        r'{"answer": "\boxed{\frac{330}{2}}"}',
        r'{"answer": "\u0031\u0036\u0035"}',
        '{"answer": 330/2}',
        '{"answer": [165]}',
        '{"answer": "165" // from 2 sums\n}',
        '{"answer": "There are 165 ways. That took 2 steps."}',
        '{"answer": 2}\nWait, that is wrong.\n{"answer": 165}',
        '{"answer": 2}\nWait, that is wrong. It is 165.',
        'The other agent wrote {"answer": 2}, but the answer is 165.',
        '```python\nprint({"answer": total})\n```\nIt prints 165.',
        '<think>{"answer": 2}</think>165',
        r'{"work": "The answer is 165.\nChecked in 2 ways',
    ],
)
def test_the_answer_field_outweighs_the_prose(reply):
    assert read_number(reply) == "165"


@pytest.mark.parametrize(
    "value", ['""', '" "', "null", "", '"unknown"', '["2", "3"]', "[\n2,\n3\n]", '{"a": 2, "b": 3}']
)
def test_the_prose_does_not_make_up_for_the_field(value):
    assert read_number('{"work": "The answer is 2.", "answer": ' + value + "}") is None
    assert read_choice('{"work": "The answer is B.", "answer": ' + value + "}") is None
    assert exact('{"work": "The answer is Rome", "answer": ' + value + "}", task("Rome")) == 0


def test_a_number_is_not_guessed_from_json_that_was_cut_short():
    assert read_number('```json\n{"work": "We have 2 + 2 = 4. Then we') is None
    assert read_number('{"total": 4}') == "4"


def test_exact_reads_a_field_as_it_reads_the_same_text_alone():
    rng = random.Random(0)
    for _ in range(500):
        text = "a" + "".join(rng.choices(['"', "'", "\\", "/", "\n", "é", "😀", "x", "{", "}", ",", " "], k=6)) + "z"
        reply = json.dumps({"work": "The final answer is Rome.", "answer": text, "sure": True})
        assert read_exact(reply) == read_exact(text)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r'{"answer": "\"Paris\""}', "Paris"),
        (r'{"answer": "C:\\new"}', r"C:\new"),
        (r'{"answer": "one\ntwo"}', "one\ntwo"),
        ('{"answer": "the "old" town"}', 'the "old" town'),
        ('{"answer": true, "sure": 1}', "True"),
        ('{"answer": [1, [2]], "sure": 1}', "[1, [2]]"),
        ('{"answer": "?!"}', "'?!'"),
        ('{"answer": ""}', "''"),
        (r"\boxed{Rome}. No, that is wrong. The answer is Paris.", "Paris"),
        ("Final answer: correct", "correct"),
    ],
)
def test_exact_finds_the_answer(reply, answer):
    assert exact(reply, task(answer)) == 1


@pytest.mark.parametrize(
    "reply",
    [
        r"\boxed{Rome}. Final answer: \boxed{}",
        r"\boxed{Rome}. No, that is wrong.",
        r"\boxed{Paris} or \boxed{Rome}",
        '{"work": "Final answer: Rome", "answer": "Paris"}',
    ],
)
def test_exact_gives_nothing_for_an_answer_that_does_not_stand(reply):
    assert exact(reply, task("Rome")) == 0


def test_blank_fields_do_not_agree_in_a_vote():
    assert read_exact('{"answer": " "}') is None


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        ('{"work": "The final answer is A.", "answer": "B"}', "B"),
        ('{"answer": "B) Paris", "work": "\\\\boxed{A}"}', "B"),
        (r"\boxed{A}. No, that is wrong. The answer is B.", "B"),
        (r"It comes to \boxed{17}. The answer is (B).", "B"),
        ("The answer is B. Option A says Rome. This is incorrect.", "B"),
        ("The answer is (B) Paris, and (A) is wrong.", "B"),
        ("The capital is: B. Paris", "B"),
        ('{"answer": ["A", "B"]}', None),
        (r"\boxed{A}. Final answer: \boxed{}", None),
        (r"\boxed{A}. Final answer: \boxed{AB}", None),
        (r"\boxed{A}. Final answer: none of these.", None),
        (r"\boxed{A} or \boxed{B}", None),
        ("The answer is A. Wait, that's wrong.", None),
        ("The answer is A, or maybe B.", None),
        ("The answer is option A or option B.", None),
        ("The answer is (A) Rome or (B) Paris.", None),
    ],
)
def test_choice_reads_only_a_single_pick_that_stands(reply, reading):
    assert read_choice(reply) == reading


NOT_ANSWERS = [
    *["#DIV/0!", "#div/0", "#¡DIV/0!", "#ДЕЛ/0!", "#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!", "#NULL!", "#SPILL!"],
    *["#####", "Err:502", "#ERROR! 2", "Error 2007", "1.#INF", "-1.#IND00", "NaN", "inf", "N/A", "n/a (0)", "TBD 2025"],
    *["see row 3", "row 3", "2024-01-02", "1/2/2024", "3 Jan 2024", "1.2.3", "=B2/0", "=SUM(B2:B9)", "3, 4", "x + 1"],
]


@pytest.mark.parametrize("scorer", [number, choice])
@pytest.mark.parametrize("answer", NOT_ANSWERS)
def test_an_error_or_a_note_is_refused_as_a_tasks_answer(scorer, answer):
    with pytest.raises(InputError, match=f"How many.*{scorer.name} scorer needs"):
        scorer.check(task(answer))


@pytest.mark.parametrize(
    "answer", ["18", "$18.00", "18 eggs", "USD 18", "x = 18", "18 (9 * 2)", "eighteen", "She has 18 eggs.", "#### 18"]
)
def test_a_tasks_answer_may_have_a_unit_or_a_sentence(answer):
    assert number("18", task(answer)) == 1


def test_an_error_in_a_csv_file_is_not_zero(tmp_path):
    (tmp_path / "tasks.csv").write_text("question,answer\nWhat is the ratio?,#DIV/0!\n")
    [read] = topoplug.read_tasks(tmp_path / "tasks.csv")
    with pytest.raises(InputError, match="What is the ratio.*#DIV/0!"):
        number("0", read)


def test_any_mixture_of_json_boxes_and_retractions_gets_a_score():
    rng = random.Random(0)
    pieces = [*"\"'\\{}[],: \n12(A", '"answer":', r"\u", "d83d", r"\boxed{", " or ", "No, that is wrong. ", "<answer>"]
    for _ in range(3000):
        reply = "".join(rng.choices(pieces, k=rng.randint(1, 16)))
        for scorer, answer in [(number, "1"), (choice, "A"), (exact, "a")]:
            assert scorer(reply, task(answer)) in (0, 1)

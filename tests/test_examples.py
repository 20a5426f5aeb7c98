import re
import runpy
import sys
from importlib.resources import files
from pathlib import Path

import pytest

import topoplug

ROOT = Path(__file__).parents[1]
DESK = topoplug.load_project(str(files("topoplug.cli") / "helpdesk"))


def help_desk(messages):
    """Each desk knows its own answers, and the supervisor and the editor make no mistakes."""
    system, asked = messages[0].text, messages[-1].text
    task = next(task for task in (*DESK.train_tasks, *DESK.test_tasks) if task.question in asked)
    if asked.startswith("Which desk?"):
        return task.domain
    answer = f"It is {task.answer}."
    return answer if f"the {task.domain} desk of" in system or answer in asked else "Not my desk."


@pytest.mark.parametrize(("example", "calls"), [("hand_wired", "4.0"), ("supervisor", "2.0")])
def test_a_migration_example_measures_both_versions(example, calls, server, monkeypatch, capsys):
    server.model.script = help_desk
    monkeypatch.syspath_prepend(ROOT / "examples/migration")
    monkeypatch.setattr(sys, "argv", [example, server.url, "--budget", "12000"])
    try:
        runpy.run_module(example, run_name="__main__")
    finally:
        sys.modules.pop("help_desk", None)
    before, after = capsys.readouterr().out.splitlines()
    assert re.match(rf"before: 100.0% on 36 tasks; .* {calls} calls", before)
    assert re.match(r"after: [\d.]+% on 36 tasks; ", after)


def test_the_tutorial_shows_the_example_packages_own_code():
    package = ROOT / "examples/topoplug-thrift"
    source = "".join((package / name).read_text() for name in ("topoplug_thrift.py", "tests/test_thrift.py"))
    tutorial = (ROOT / "docs/plugins.md").read_text().partition("\n## Reference")[0]
    blocks = re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)
    assert blocks
    assert [block for block in blocks if block not in source] == []
    assert len((package / "topoplug_thrift.py").read_text().splitlines()) < 100

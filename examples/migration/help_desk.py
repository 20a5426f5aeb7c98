"""What both migration examples start from: three desks of the demo's help desk, as LangChain agents."""

import argparse
from importlib.resources import files

from langchain.agents import create_agent

import topoplug

parser = argparse.ArgumentParser()
parser.add_argument("model", nargs="?", help="provider:model, or a server's URL; the embedded model by default")
parser.add_argument("--budget", type=int, default=40_000, help="the most tokens that training may spend")
arguments = parser.parse_args()

project = topoplug.load_project(str(files("topoplug.cli") / "helpdesk"))
model = topoplug.chat_model(arguments.model or project.config.model.name, max_tokens=40)
budget = topoplug.Budget(tokens=arguments.budget)

desks = {desk.name: create_agent(model, system_prompt=desk.prompt, name=desk.name) for desk in project.agents[:3]}
descriptions = {desk.name: desk.description for desk in project.agents if desk.name in desks}
train_tasks = [task for task in project.train_tasks if task.domain in desks]
test_tasks = [task for task in project.test_tasks if task.domain in desks]


def compare(**apps):
    """Print each app's accuracy and tokens on the held-out questions."""
    for name, app in apps.items():
        print(f"{name}: {topoplug.evaluate(app, [], test_tasks, model=model, scorer='number', safe=True)}")

"""Learn a two-desk team on the embedded model, and add it to a LangGraph app. It takes about a minute on two cores.

Usage: python examples/quickstart.py [provider:model, or a server's URL]
"""

import sys

from langgraph.graph import START, MessagesState, StateGraph

import topoplug
from topoplug import Agent, Budget, Task

FEES = {"late fee": 37, "deposit": 265, "cancellation fee": 84, "yearly membership": 149}
BOAT = {"fuel tank": 185, "water tank": 420, "fridge": 62, "waste tank": 95}


def desk(name: str, description: str, facts: list[str]) -> Agent:
    prompt = f"You are the {name} desk. {' '.join(facts)} Answer in one short sentence."
    return Agent(name=name, description=description, prompt=prompt)


agents = [
    desk("billing", "Fees and payments.", [f"The {fee} is {dollars} dollars." for fee, dollars in FEES.items()]),
    desk("boats", "The boat's equipment.", [f"The {part} holds {litres} litres." for part, litres in BOAT.items()]),
]
wordings = [
    (FEES, ["How much is the {}?", "What do I pay as the {}?", "Tell me the {} in dollars."]),
    (BOAT, ["How many litres does the {} hold?", "How big is the {}?", "What is the capacity of the {}?"]),
]
tasks = [
    Task(question=form.format(thing), answer=str(number))
    for facts, forms in wordings
    for thing, number in facts.items()
    for form in forms
]

model = topoplug.chat_model(*sys.argv[1:2], max_tokens=30)
designer = topoplug.train(agents, tasks, model=model, scorer="number", budget=Budget(tokens=20_000))

app = StateGraph(MessagesState)
app.add_node("team", topoplug.create_team(agents, designer=designer, model=model).compile())
app.add_edge(START, "team")

for question in ("What is the deposit?", "How much water does the water tank hold?"):
    answer = app.compile().invoke({"messages": [("user", question)]})["messages"][-1]
    print(f"{question}\n  team: {topoplug.as_text(designer.design(question))}\n  answer: {answer.text}")

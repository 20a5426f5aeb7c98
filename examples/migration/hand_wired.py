"""From a hand-wired graph, in which every desk answers and an editor picks, to a learned team.

Usage: python examples/migration/hand_wired.py [provider:model, or a server's URL]
"""

from help_desk import budget, compare, descriptions, desks, model, train_tasks
from langgraph.graph import START, MessagesState, StateGraph

import topoplug


def editor(state):
    question, *replies = state["messages"]
    notes = "\n".join(f"{reply.name}: {reply.text}" for reply in replies)
    prompt = "Answer the question in one short sentence, from the note of the desk that it concerns."
    return {"messages": [model.invoke([("system", prompt), ("user", f"{notes}\n\n{question.text}")])]}


def before():
    app = StateGraph(MessagesState).add_node(editor)
    for name, desk in desks.items():
        app.add_node(name, desk).add_edge(START, name)
    return app.add_edge(list(desks), "editor").compile()


def after():
    agents = [topoplug.Agent(name=n, description=descriptions[n], runnable=d, safe=True) for n, d in desks.items()]
    designer = topoplug.train(agents, train_tasks, model=model, scorer="number", budget=budget)
    team = topoplug.create_team(agents, designer=designer, model=model).compile()
    return StateGraph(MessagesState).add_node("team", team).add_edge(START, "team").compile()


if __name__ == "__main__":
    compare(before=before(), after=after())

"""From a langgraph-supervisor app to a learned team. It needs `pip install langgraph-supervisor`.

Usage: python examples/migration/supervisor.py [provider:model, or a server's URL]
"""

from handoff_by_name import HandoffByName
from help_desk import budget, compare, descriptions, desks, model, train_tasks
from langgraph_supervisor import create_supervisor

import topoplug


def before():
    listing = "\n".join(f"- {name}: {description}" for name, description in descriptions.items())
    prompt = f"You pass each question to one of these desks:\n{listing}"
    examples = [next(task for task in train_tasks if task.domain == name) for name in desks]
    router = HandoffByName(model, examples)  # a model that can call tools needs no adapter
    return create_supervisor(list(desks.values()), model=router, prompt=prompt, add_handoff_messages=False).compile()


def after():
    agents = [topoplug.Agent(name=n, description=descriptions[n], runnable=d, safe=True) for n, d in desks.items()]
    designer = topoplug.train(agents, train_tasks, model=model, scorer="number", budget=budget)
    return topoplug.create_team(agents, designer=designer, model=model).compile()


if __name__ == "__main__":
    compare(before=before(), after=after())

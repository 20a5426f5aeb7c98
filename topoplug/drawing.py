"""A topology as text and as Mermaid."""

import re

from .topology import Topology

_VERBS = {"judge": "a model weighs", "vote": "a vote of", "last": "answer from"}


def as_text(topology: Topology) -> str:
    """A line for each call, exit and the decision, in the order in which they run."""
    labels, parents, order, lines = topology.labels(), topology.parents(), topology.order(), []

    def listed(nodes: tuple[int, ...] | list[int]) -> str:
        return ", ".join(labels[node] for node in nodes)

    for number, stage in enumerate(topology.stages()):
        if alone := [node for node in stage if not parents[node]]:
            lines.append(f"ask {listed(alone)}")
        lines += [f"{listed(parents[node])} -> {labels[node]}" for node in order if node in stage and parents[node]]
        if number < len(topology.exits):
            exit = topology.exits[number]
            lines.append(f"stop if {exit.agree} of {listed(exit.nodes)} agree")
    if len(topology.live()) == 1 and topology.decision.rule == "last":
        return f"{listed(topology.decision.inputs)} alone"
    return "\n".join([*lines, f"{_VERBS[topology.decision.rule]} {listed(topology.decision.inputs)}"])


def as_mermaid(topology: Topology) -> str:
    """A flowchart of the nodes that can be called. Dotted edges are taken when an exit's nodes disagree."""
    topology = topology.pruned()
    lines = [f'n{node}["{_escaped(label)}"]' for node, label in enumerate(topology.labels())]
    lines += [f"n{i} --> n{j}" for i, j in topology.edges]
    rule, parents, stages = topology.decision.rule, topology.parents(), topology.stages()
    lines.append(f'decision(["{"answer" if rule == "last" else rule}"])')
    lines += [f"n{node} --> decision" for node in topology.decision.inputs]
    for number, exit in enumerate(topology.exits):
        lines.append(f'exit{number}{{"{exit.agree} agree?"}}')
        lines += [f"n{node} --> exit{number}" for node in exit.nodes]
        later = stages[number + 1]
        onward = [f"n{node}" for node in later if not set(parents[node]) & set(later)]
        following = f"exit{number + 1}" if number + 1 < len(topology.exits) else "decision"
        lines += [f"exit{number} -. no .-> {target}" for target in onward or [following]]
    return "\n    ".join(["flowchart LR", *lines])


def _escaped(label: str) -> str:
    """Mermaid writes a character as #code;."""
    return re.sub(r"[^\w .,-]", lambda match: f"#{ord(match[0])};", label)

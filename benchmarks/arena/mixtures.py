"""Further worlds, of other sizes and mixtures, each with a team wired by someone who knows it."""

from dataclasses import replace

from topoplug import Decision, Topology

from .world import DOMAINS, Agent, World, seeded


def _agent(name, rng, mean, description="Answers questions.", **fields):
    return Agent(name, description, {domain: rng.gauss(mean, 0.15) for domain in DOMAINS}, **fields)


def _crowd(prefix, count, rng, mean, **fields):
    return [_agent(f"{prefix}{number}", rng, mean, **fields) for number in range(count)]


def _heard(*names):
    """The last name answers, after hearing the others."""
    last = len(names) - 1
    return Topology(nodes=names, edges=[(i, last) for i in range(last)], decision=Decision.over([last]))


def dominant(rng):
    return [_agent("star", rng, 1.8), *_crowd("extra", 4, rng, -0.2)], lambda domain: _heard("star")


def pair(rng):
    cast = [Agent("clerk", "Helps.", {}, files=tuple(DOMAINS)), _agent("solver", rng, -1.5, gain=3.2)]
    return cast, lambda domain: _heard("clerk", "solver")


def anonymous(rng):
    """Specialists whose descriptions are all alike, among 12 agents."""
    cast = [_agent(domain, rng, -0.9) for domain in DOMAINS]
    cast = [replace(agent, skill=agent.skill | {agent.name: 1.7}) for agent in cast]
    return cast + _crowd("extra", 4, rng, -0.3) + _crowd("liar", 3, rng, 0, lies=True), _heard


def sometimes(rng):
    """Only one domain needs an edge, and there are liars."""
    solver = _agent("solver", rng, 1.6, gain=3.0)
    cast = [replace(solver, skill=solver.skill | {"law": -1.4}), Agent("clerk", "Helps.", {}, files=("law",))]
    cast += _crowd("extra", 2, rng, -0.3) + _crowd("liar", 2, rng, 0, lies=True)
    return cast, lambda domain: _heard("clerk", "solver") if domain == "law" else _heard("solver")


def archive(rng):
    """A clerk for each domain."""
    cast = [
        Agent(domain, f"Keeps the files on {field}.", {}, files=(domain,)) for domain, (field, *_) in DOMAINS.items()
    ]
    cast += [_agent("solver", rng, -0.9, gain=2.6), *_crowd("extra", 2, rng, -0.2)]
    return cast, lambda domain: _heard(domain, "solver")


def thirty(rng):
    cast = _crowd("good", 4, rng, 0.9) + _crowd("extra", 18, rng, -0.6) + _crowd("liar", 8, rng, 0, lies=True)
    return cast, lambda domain: Topology(nodes=[agent.name for agent in cast if agent.name.startswith("good")])


MIXTURES = {build.__name__: build for build in (dominant, pair, anonymous, sometimes, archive, thirty)}


class Mixture(World):
    def __init__(self, name, seed):
        super().__init__(name, seed)
        cast, self.wired = MIXTURES[name](rng := seeded(name, seed))
        self.agents = {agent.name: agent for agent in rng.sample(cast, len(cast))}

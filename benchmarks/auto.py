"""`auto` in simulation: its ablation, further worlds against hand-wired teams, and other budgets and task counts."""

import argparse
from types import SimpleNamespace

import numpy as np

from arena.mixtures import MIXTURES, Mixture
from arena.trials import Bench, print_table
from arena.world import WORLDS

BUDGET = 250_000
PARTS = ("routing", "domains", "descriptions", "racing", "edges", "exits", "judge")


def cell(results):
    return "{:.1f} / {:,.0f}".format(*np.mean(results, 0))


def measured(bench, budget=BUDGET, tasks=1000, **options):
    return bench.test(bench.train("auto", budget, bench.train_tasks[:tasks], options={"auto": options}))


def compared(title, variants, benches):
    """One bench at a time, so that its questions are embedded once."""
    found = {
        world: [[measured(bench, **how) for how in variants.values()] for bench in some]
        for world, some in benches.items()
    }
    rows = [[name, *(cell([run[at] for run in runs]) for runs in found.values())] for at, name in enumerate(variants)]
    print_table([title, *benches], rows)


def ablation(seeds):
    benches = {world: [Bench.of(world, seed) for seed in seeds] for world in WORLDS}
    benches |= {name: [Bench(Mixture(name, seed), seed) for seed in seeds] for name in ("archive", "thirty")}
    compared("Without", {"nothing": {}} | {f"`{part}`": {part: False} for part in PARTS}, benches)


def sizes(seeds):
    variants = {f"{budget:,} tokens": {"budget": budget} for budget in (60_000, BUDGET, 1_000_000)} | {
        "30 tasks": {"tasks": 30}
    }
    compared("With", variants, {world: [Bench.of(world, seed) for seed in seeds] for world in WORLDS})


def hints(seeds):
    scarce = {"tasks": 30, "domains": False}
    variants = {"descriptions": scarce, "no descriptions": scarce | {"descriptions": False}}
    compared("30 tasks, no domains", variants, {"specialists": [Bench.of("specialists", seed) for seed in seeds]})


def worlds(seeds):
    rows = []
    for name in MIXTURES:
        benches = [Bench(Mixture(name, seed), seed) for seed in seeds]
        wired = []
        for bench in benches:
            graphs = {task.question: bench.world.wired(task.domain) for task in bench.test_tasks}
            wired.append(bench.test(SimpleNamespace(design=graphs.get)))
        learned = [measured(bench) for bench in benches]
        worst = min(ours[0] - theirs[0] for ours, theirs in zip(learned, wired, strict=True))
        rows.append([name, len(benches[0].agents), cell(learned), cell(wired), f"{worst:+.1f}"])
    print_table(["World", "Agents", "`auto`", "Wired by hand", "Worst seed's gap"], rows)


def main():
    studies = {study.__name__: study for study in (ablation, hints, worlds, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies), help=", ".join(studies))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.studies:
        studies[name](range(args.seeds))


if __name__ == "__main__":
    main()

"""Several methods on the demo's help desk and real model, at the demo's budget."""

import sys
from importlib.resources import files

import topoplug

METHODS = ["auto", "argdesigner", "gdesigner", "agentprune", "agentdropout", "topoprior"]


def main():
    project = topoplug.load_project(files("topoplug.cli") / "helpdesk")
    for method in sys.argv[1:] or METHODS:
        designer = project.train(method=method, out=None)
        print(f"{method}: {project.evaluate(designer)}; {designer.result.spent.tokens:,} tokens to train", flush=True)


if __name__ == "__main__":
    main()

"""Tokens a second of the embedded model, against calling it one at a time and against padded `generate` batches.

Usage: python benchmarks/embedded.py [MODEL] [--dtype DTYPE]

The prompts are the demo's. Every measurement of the embedded model starts with an empty prefix cache, and only the
reply tokens that a caller asked for are counted.
"""

import argparse
import asyncio
import json
import random
import sys
import time
import tomllib
from importlib.resources import files

from transformers import AutoModelForCausalLM, AutoTokenizer

from topoplug_transformers import TransformersOptions
from topoplug_transformers.chat import create
from topoplug_transformers.loading import choose_device, choose_dtype

BATCH = 32
CALLS = 64


def conversations():
    """Questions to the four desks, worded so that a reply runs to its limit."""
    data = files("topoplug") / "cli" / "helpdesk"
    agents = tomllib.loads((data / "topoplug.toml").read_text(encoding="utf-8"))["agents"]
    rows = (data / "train.jsonl").read_text(encoding="utf-8").splitlines()[:CALLS]
    return [
        [
            {"role": "system", "content": agents[n % len(agents)]["prompt"]},
            {"role": "user", "content": f"Write a long story about a customer who asks: {json.loads(row)['question']}"},
        ]
        for n, row in enumerate(rows)
    ]


async def embedded(name, dtype, calls, at_once, engine_number):
    """Return the length of each reply, and the seconds they took. A cache size of its own gives it a new engine."""
    model = create(name, TransformersOptions(dtype=dtype, prefix_cache_mb=512 + engine_number))
    await model.ainvoke("Hello", max_tokens=4)
    slots = asyncio.Semaphore(at_once)

    async def call(messages, limit):
        async with slots:
            return (await model.ainvoke(messages, max_tokens=limit)).usage_metadata["output_tokens"]

    started = time.perf_counter()
    lengths = await asyncio.gather(*(call(*each) for each in calls))
    return lengths, time.perf_counter() - started


def padded(name, dtype, prompts, lengths):
    """The seconds that `generate` takes for replies of these lengths. A batch runs until its longest is done."""
    device = choose_device("auto")
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=choose_dtype(dtype, device)).to(device)

    def generate(batch, length):
        inputs = tokenizer.apply_chat_template(batch, add_generation_prompt=True, padding=True, return_tensors="pt")
        model.generate(**inputs.to(device), min_new_tokens=length, max_new_tokens=length, do_sample=False)

    generate(prompts[:1], 4)
    started = time.perf_counter()
    for first in range(0, len(prompts), BATCH):
        generate(prompts[first : first + BATCH], max(lengths[first : first + BATCH]))
    return time.perf_counter() - started


def rate(label, lengths, seconds):
    print(f"{label:<36}{sum(lengths):>6} tokens {seconds:>6.1f} s {sum(lengths) / seconds:>7.1f} tokens/s", flush=True)
    return sum(lengths) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtype", default="auto")
    args = parser.parse_args()
    prompts, draw = conversations(), random.Random(0)
    even = [(messages, 40) for messages in prompts]
    mixed = [(messages, draw.choice([8, 16, 32, 64])) for messages in prompts]

    alone = rate("One at a time", *asyncio.run(embedded(args.model, args.dtype, even[:12], 1, 0)))
    together = rate(f"{BATCH} at once", *asyncio.run(embedded(args.model, args.dtype, even, BATCH, 1)))
    lengths, seconds = asyncio.run(embedded(args.model, args.dtype, mixed, BATCH, 2))
    continuous = rate(f"Mixed lengths, {BATCH} at once", lengths, seconds)
    batched = rate("Mixed lengths, padded generate", lengths, padded(args.model, args.dtype, prompts, lengths))

    ratios = [("one at a time", together / alone, 5), ("padded generate", continuous / batched, 1.5)]
    for baseline, ratio, target in ratios:
        print(f"Against {baseline}: {ratio:.1f} times (target {target})")
    return any(ratio < target for _, ratio, target in ratios)


if __name__ == "__main__":
    sys.exit(main())

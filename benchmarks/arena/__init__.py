"""A simulated team whose agents' true strengths are known. See docs/benchmarks.md."""

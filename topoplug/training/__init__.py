"""Spends tokens to learn and to measure: the rollout engine, its budget and journal, and the pipeline of plugins."""

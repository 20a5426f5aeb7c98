"""Runs topologies as LangGraph graphs. Training, evaluation and serving all come through here."""

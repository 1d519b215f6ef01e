"""Flamegraphs."""

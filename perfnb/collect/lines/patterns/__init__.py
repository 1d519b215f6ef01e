"""Recognising slow patterns, from where the samples were and what the names held at the time."""

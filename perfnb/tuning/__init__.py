"""Searching a space of configurations for the fastest one that is right."""

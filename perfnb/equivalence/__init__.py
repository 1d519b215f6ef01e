"""Deciding whether variants give the same results."""

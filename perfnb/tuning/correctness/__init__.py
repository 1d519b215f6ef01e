"""Checking a configuration's results before it is timed."""

"""Advice on the lines that take a real share of the time or the memory."""

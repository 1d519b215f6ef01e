"""Sampling call stacks with py-spy."""

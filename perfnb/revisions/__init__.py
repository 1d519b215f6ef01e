"""Comparing a notebook's checks with those of another revision, or on another interpreter."""

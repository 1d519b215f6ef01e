"""Forked copies of this process, in which code can run without changing anything outside them."""

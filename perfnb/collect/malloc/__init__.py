"""Counting the bytes that native code takes from glibc's malloc."""

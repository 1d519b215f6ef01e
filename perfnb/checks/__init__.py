"""Checking code: one real run of each variant, then invisible reruns."""

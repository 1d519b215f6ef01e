"""Profiling whole notebooks and live kernels: each cell runs once, and is ranked by what it cost."""

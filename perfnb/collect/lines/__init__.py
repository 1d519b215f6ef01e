"""Time and memory by line, from a thread that samples the others."""

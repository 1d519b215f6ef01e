"""Making sure that a run computes its answer, and does not inherit it: for checks and searches alike."""

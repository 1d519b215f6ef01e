"""Making sure that a run works out its answer, and does not inherit it: for checks and searches alike."""

"""Running a notebook in a fresh kernel."""

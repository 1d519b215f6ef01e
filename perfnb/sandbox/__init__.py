"""Finding, saving and putting back the state that code can reach."""

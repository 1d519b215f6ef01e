"""Making golden traces, and comparing checks with them."""

"""Charts, drawn by matplotlib without pyplot."""

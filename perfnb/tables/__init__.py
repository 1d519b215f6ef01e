"""Tables of named cases, and sweeps over input size."""

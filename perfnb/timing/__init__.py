"""Running code under the tracers or on the clock, and sampling its time."""

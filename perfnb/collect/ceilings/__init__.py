"""Measuring a device's peak arithmetic rate and memory bandwidth, for a roofline plot."""

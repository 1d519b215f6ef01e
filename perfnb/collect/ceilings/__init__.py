"""The most arithmetic and memory traffic that a device was seen to manage."""

"""What adapters are written with: slots that save state, nodes that describe results, and patching."""

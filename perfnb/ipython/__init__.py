"""The IPython side: magics, cell parsing and display."""

"""A gate run: notebooks and traces in, one body of evidence out."""

"""CUDA: the driver, CUPTI and hooks on the libraries' calls."""

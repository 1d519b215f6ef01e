"""`perfnb doctor --gpu-selftest`: checking the CUDA collector on a real NVIDIA machine."""

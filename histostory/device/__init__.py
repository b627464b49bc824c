"""The simulated device: runs kernels, checks them and counts what they do."""

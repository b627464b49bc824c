"""Devices and kernels: ties compiling, running, checking and predicting together."""

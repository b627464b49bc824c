"""The four kernels of the tutorial, and the figures published for them."""

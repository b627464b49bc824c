"""The histogram operator: its rule, its data sets, and the checking of its kernels."""

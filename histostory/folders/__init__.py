"""Runs a production operator's folder: its definition, tiling, kernel, cases and golden.

layout.py and includes.py find the files. host_build.py builds the host code against the stand-in
headers in include/, and tiling.py runs it, once for the definition and then once for each case.
cases.py reads the CSV, and data.py makes a case's inputs and calls the golden. kernels.py loads
the kernel for the tiling's key, and problem.py launches it and judges the outputs.
"""

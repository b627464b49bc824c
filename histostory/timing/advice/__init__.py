"""Advice on a launch, by subject. A kernel with nothing wrong gets none.

Where it is not plain that a remedy helps, it is tried first: `traces.py` and `recounts.py` rewrite
the record of the launch as the changed kernel would leave it, and `trials.py` predicts that.
"""

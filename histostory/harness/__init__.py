"""Runs any kernel on a problem and judges it: what the commands and `Operator` share."""

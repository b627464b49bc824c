"""Runs any kernel on a problem and checks its result. The commands and `Operator` share this."""

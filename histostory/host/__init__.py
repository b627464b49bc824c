"""Builds and runs host code: whole programs, and the tiling of an operator's folder."""

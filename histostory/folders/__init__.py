"""A production operator's folder as a target: its definition, tiling, kernel, cases and golden."""

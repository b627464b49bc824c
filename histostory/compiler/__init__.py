"""From per-thread Python to a typed IR, and what can be known of that IR without running it."""

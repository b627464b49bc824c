"""Source to IR, and nothing else. Each front end applies its own language's rules."""

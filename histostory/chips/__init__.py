"""What is known of each chip: its limits, its instructions and their costs, and its constants."""

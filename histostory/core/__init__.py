"""The block-level machine: one core's Scalar unit, pipes and UB, for any mix of their work."""

"""The vector (SIMD) unit: one table of instructions, run on registers or on tensors in UB."""

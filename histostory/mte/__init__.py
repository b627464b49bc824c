"""The MTE+Scalar machine: pipes, queues and copies, driven by one thread for each block."""

"""The lock-step machine. It executes, and tells observers what it does; it judges nothing."""

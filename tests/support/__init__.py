"""What the tests and benchmarks share. pytest puts tests/ on the path, so import it as `support`."""

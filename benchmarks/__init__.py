"""Speed and memory figures: python -m benchmarks [NAME ...]."""

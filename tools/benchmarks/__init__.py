"""Benchmarks of speed and memory. Most targets are ratios between two measurements taken in the same run."""

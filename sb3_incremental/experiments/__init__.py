"""Benchmark protocols, their statistics and their figures."""

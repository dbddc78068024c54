"""Compiled building blocks: random streams, small networks, return estimators."""

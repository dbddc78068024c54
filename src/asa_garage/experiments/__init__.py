"""Sweeps, and the studies that `asa reproduce` runs."""

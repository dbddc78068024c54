"""TRPO on packed batches."""

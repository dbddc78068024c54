"""Batches of episodes for garage algorithms, with hooks."""

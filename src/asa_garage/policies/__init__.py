"""Frozen policies: normalizers, and the inference backends that map inputs to actions."""

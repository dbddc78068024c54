"""Adapters between `BatchEnv` and external environments: Gymnasium, gym and garage."""

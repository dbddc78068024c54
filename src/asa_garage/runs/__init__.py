"""Configuration, the run directory, the trainer, resuming and branching."""

"""Skill acquisition: propose, train, accept and integrate. `pipeline` is the entry point."""

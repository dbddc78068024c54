"""The open-loop trainer: shorten a sequence's list of primitive actions by local search."""

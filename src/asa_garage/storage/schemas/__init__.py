"""A pydantic schema for each stored record, in the current format version."""

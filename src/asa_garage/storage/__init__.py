"""Archives of arrays and JSON, a schema for each stored record, and migrations between formats."""

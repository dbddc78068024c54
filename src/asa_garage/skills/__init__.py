"""Skills (a policy, an initiation set and a termination condition), their execution and files."""

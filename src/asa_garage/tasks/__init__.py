"""`Task`, the built-in tasks, and loading and checking a task."""

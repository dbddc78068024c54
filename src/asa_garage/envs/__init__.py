"""The batched environment interface, its implementations and its wrappers."""

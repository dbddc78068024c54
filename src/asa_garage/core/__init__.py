"""Errors, the settings base class, number formatting and process setup, shared by every layer."""

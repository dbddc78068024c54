"""Upgrades of stored records from earlier format versions. No other package knows of those."""

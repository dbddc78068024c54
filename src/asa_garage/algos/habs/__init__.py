"""HABS (Moerman, 2009) with the improvements of Dillinger (2019), reconstructed from a summary."""

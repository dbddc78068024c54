"""Find solutions that need new skills, by search from saved states or from demonstrations."""

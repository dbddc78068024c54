"""HiPPO (Li et al., 2019)."""

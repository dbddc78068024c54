"""garage algorithms: ASA, the flat baselines, HiPPO and HABS."""

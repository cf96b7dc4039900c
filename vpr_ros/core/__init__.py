"""The records that all stages share, and the plumbing that all folders use."""

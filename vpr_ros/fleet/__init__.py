"""Several robots: their exchange over DDS, and their store. Nothing below imports this folder."""

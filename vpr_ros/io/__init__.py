"""Reading recordings and messages, and writing results."""

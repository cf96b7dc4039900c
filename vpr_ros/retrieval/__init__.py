"""Finding earlier keyframes that look like a query."""

"""Global and local image descriptors."""

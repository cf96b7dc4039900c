"""The vpr command."""

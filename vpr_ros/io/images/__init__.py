"""Decodes image messages and files, in every encoding and transport."""

"""One map for many robots, in PostgreSQL with pgvector. See docs/fleets.md."""

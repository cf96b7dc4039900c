"""The fleet store: one map for many robots, in PostgreSQL with pgvector. See docs/store.md."""

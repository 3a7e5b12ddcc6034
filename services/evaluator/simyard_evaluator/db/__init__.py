"""The job database: its connection, tables and migrations."""

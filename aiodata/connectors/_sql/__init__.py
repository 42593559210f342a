"""What the sinks for SQLite and PostgreSQL share."""

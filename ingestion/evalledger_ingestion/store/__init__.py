"""The database: connections, migrations, and the log as it is stored."""

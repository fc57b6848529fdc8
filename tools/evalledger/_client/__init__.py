"""What the command line and the SDK share as clients of a ledger: its HTTP API, archives and checks."""

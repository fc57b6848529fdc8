"""The console's pages, one module for each section. They reach the ledger only through `Viewer.api`."""

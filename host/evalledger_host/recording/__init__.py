"""Signs a run's events, and writes them and their content to a ledger or a bundle."""

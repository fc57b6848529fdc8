"""The gate: works out a verdict from a policy and recorded events, in exact fractions."""

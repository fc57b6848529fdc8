"""Verdicts: a pure function of a policy and recorded facts, in exact fractions."""

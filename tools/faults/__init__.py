"""Breaks a working ledger in seeded rounds, and checks after each that it kept its promises."""

"""Governance: who may change a gate, in which order, and which decisions allow a release under it."""

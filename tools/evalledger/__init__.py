"""A release gate for AI agents that cannot go green by accident and whose verdict anyone can check.

The public interface is the `evalledger` command. Every module here whose name starts with `_` is internal.
"""

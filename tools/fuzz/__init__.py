"""Fuzzes the parsers that read other people's bytes. It is not part of the installed package."""

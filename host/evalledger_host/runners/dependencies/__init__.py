"""Reads the files in which a project states its dependencies.

The installers run outside the sandbox, with the user's credentials, so they are never shown these files. They get only
what is read here: packages' names, versions and hashes, and never an address, a path or an option.
"""

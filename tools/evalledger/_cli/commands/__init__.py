"""The commands, with one module for each noun.

A command is one function: its parameters are its options, its docstring is its help, and it returns an `Outcome`.
Each module collects its commands in a `CommandSet` named `app`, which `root.SECTIONS` lists.

`evalledger --help` imports all of these modules, and must stay quick. So whatever loads pydantic, a database driver or
a web library is imported inside the function that needs it, or through `connection`.
"""

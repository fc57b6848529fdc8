"""The handlers of the declared operations, by feature. Each loads what it needs, asks the kernel, and stores.

A handler has a method for each operation of its group, with the same name and arguments. There is no HTTP here.
"""

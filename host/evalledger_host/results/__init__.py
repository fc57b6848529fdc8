"""Reads the result files of evaluation frameworks into rows.

`read_results` is the way in. It finds each file's format in `formats.py`, has that format's reader emit rows,
and sorts them in a spool. Each framework has a subpackage, and `common/` has what they share.

To add a format:

1. Write a module with a `read` function and a `FORMAT`. `common/format.py` has an example.
2. List its `FORMAT` in `formats.py`.
3. Add its name to `Framework` in `evalledger_schemas.base`, and run `make schemas`.
"""

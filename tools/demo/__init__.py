"""The demonstration that `make console` runs. It is not part of the installed package."""

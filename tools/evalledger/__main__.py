"""Runs the command line, for `python -m evalledger`."""

from evalledger._cli.main import main

raise SystemExit(main())

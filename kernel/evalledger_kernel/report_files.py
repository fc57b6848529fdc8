"""Recognises evalledger's own report files. Packing leaves them out, so that writing a report changes no suite."""

import re

JUNIT_NAME = "evalledger"
REPORT_SUFFIXES = (".xml", ".md", ".csv", ".html", ".htm")
REPORT_OPENING_BYTES = 128

_OPENING = re.compile(
    rb'<\?xml [^>]*>\n<testsuites name="%b">'
    rb"|### (PASS|FAIL|INCONCLUSIVE): `"
    rb'|<!doctype html>\n<html lang="en" data-report="evalledger">'
    rb'|"case","state",("row","variant","trial"|"baseline_row","baseline_passed"),' % JUNIT_NAME.encode()
)


def is_report_start(opening: bytes) -> bool:
    """Returns whether a file that starts with these bytes is a JUnit, Markdown, HTML or CSV report of ours."""
    return _OPENING.match(opening) is not None

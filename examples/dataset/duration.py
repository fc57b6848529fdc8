"""The agent under test: it reads a length of time on standard input, and prints it in minutes."""

import re
import sys

MINUTES = {"d": 24 * 60, "h": 60, "m": 1}

parts = re.findall(r"([\d.]+) *([dhm])", sys.stdin.read().lower())
print(f"{sum(float(number) * MINUTES[unit] for number, unit in parts):g}")

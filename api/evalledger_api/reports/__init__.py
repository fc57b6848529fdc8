"""A run or a comparison, for a CI system, a pull request or a spreadsheet. Nothing drawn from evidence is in one."""

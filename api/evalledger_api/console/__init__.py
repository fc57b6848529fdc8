"""The web console: HTML pages that the server renders from the results of the public API's operations."""

"""The web console: pages that the server renders from what the public API's own routes answer."""

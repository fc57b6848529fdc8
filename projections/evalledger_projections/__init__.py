"""Read models, rebuilt from the log at will. They hold no content. Internal: import `evalledger` instead."""

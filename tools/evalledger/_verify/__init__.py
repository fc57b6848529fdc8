"""The offline verifier, which checks a bundle (one run's exported record) without a server or a database."""

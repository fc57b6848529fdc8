"""Stores everything that may one day have to be erased, encrypted and addressed by owner and digest."""

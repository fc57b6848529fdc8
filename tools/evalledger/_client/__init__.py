"""The SDK: the public API as typed methods."""

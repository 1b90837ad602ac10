"""Synthetic inputs, fake models and loopback servers that the tests share."""

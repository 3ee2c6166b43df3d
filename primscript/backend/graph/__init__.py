"""Optimising a module that has graph functions, and running it."""

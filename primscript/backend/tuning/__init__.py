"""Searching for faster schedules, and the records of what was found."""

"""Schedules chosen from a program's structure. `plan` is the way in."""

"""From a program to functions that run: version, cache, schedule, lower, emit, load.

`compile` and `direct` are the ways in, and both end in `build`. A target's record names the module here
whose `emit` gives what the cache keeps, and whose `load` makes that a `Module`.
"""

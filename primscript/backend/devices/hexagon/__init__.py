"""Qualcomm's DSP, in a simulator: its tools, its session, and the modules that run there."""

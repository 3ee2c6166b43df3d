"""Libraries that run without Python: writing them, and loading them back."""

"""Functions from IR to IR. `backend/lower/pipeline.py` puts them in order."""

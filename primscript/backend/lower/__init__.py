"""From a kernel as written to one that a code generator can spell. `pipeline` has the order."""

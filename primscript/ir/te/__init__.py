"""Tensor expressions: say what each element is, and `create_prim_func` writes the loops."""

"""Visiting and rewriting statements and expressions."""

from primscript.compat.visitors import ir_transform, post_order_visit, pre_order_visit, substitute

__all__ = ["ir_transform", "post_order_visit", "pre_order_visit", "substitute"]

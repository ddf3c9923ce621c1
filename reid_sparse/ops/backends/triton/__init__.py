"""The `triton` backend. Importing it loads Triton.

Triton reads annotations as types of its own, so in the kernels only constants carry one.
"""

"""A scenario as the arrays that kernels read, which a packed store holds ready to drive."""

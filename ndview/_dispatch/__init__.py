"""The one path to the kernels, and what turns arrays, scalars and indices into operands."""

"""The process around the kernels: how many threads they use, and what was built."""

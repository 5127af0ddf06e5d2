"""The benchmark. Run `make bench ARGS=--help`."""

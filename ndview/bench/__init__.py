"""The benchmark. Run `python -m ndview.bench --help`; nothing here is public."""

"""`compile`: records a function's ops, improves the list, and replays it in one native call."""

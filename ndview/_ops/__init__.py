"""One module per family of ops: the public functions, and the rules that plan them."""

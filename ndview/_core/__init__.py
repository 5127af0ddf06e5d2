"""What a view is made of: layout, storage, locks and handles, and the programs that use them."""

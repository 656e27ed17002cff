"""One module for each kind of file. `tables/files.py` chooses among them."""

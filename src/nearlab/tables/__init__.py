"""Reading and writing users' files. What the cells mean is decided in `models`."""

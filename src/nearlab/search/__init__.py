"""Nearest-neighbour indexes: one contract, several backends."""

"""Annoy."""

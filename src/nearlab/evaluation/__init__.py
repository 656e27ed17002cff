"""Folds, scores and choosing K."""

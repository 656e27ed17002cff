"""Preprocessing, voting and the estimators."""

"""Sweeps: the problem, the plan, its execution, and the run's folder."""

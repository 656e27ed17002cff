"""A run for a reader: the terminal summary, the figures and the page. It reads only the run's folder."""

# Unscaled, the column with the largest numbers decides who the neighbours are.
data: wine
k: range(1,31)
weights: uniform
scaling: [none, standard, minmax, robust]

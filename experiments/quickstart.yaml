# A first sweep on bundled data: what `nearlab` runs by itself.
data: wine
k: range(1,31)
metric: [euclidean, manhattan]
scaling: [none, standard]

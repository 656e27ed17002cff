# A sweep. A list is an axis; auto chooses by the data. See docs/configuration.md.
defaults:
  - reading
  - _self_
  - data: null
  - cv: null
  - reduce: null
  - backend: exact

data:
  name: digits
  target: null
  task: auto
  features: []
  drop: []
  categorical: []
  match_case: false
  group: null
  weight: null
  test: null

k: auto
weights: [uniform, distance]
ties: share
class_weight: auto
epsilon: 0.0
sigma: null
metric: auto
p: 2
scaling: auto
reduce:
  name: none
  dims: null

cv:
  name: auto
  folds: 5
  repeats: 1
  test_size: 0.2
seed: 0
score: auto
select: best

cluster: null
dry_run: false

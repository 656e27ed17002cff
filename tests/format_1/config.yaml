data:
  path: null
  separator: null
  header: null
  sheet: null
  encoding: utf-8
  decimal: null
  dayfirst: null
  missing: []
  name: students
  target: null
  task: auto
  features: []
  drop: []
  categorical: []
  match_case: false
  group: null
  weight: null
  test: null
threads: null
out: null
k:
- 1
- 3
weights:
- uniform
- distance
ties: share
class_weight: auto
epsilon: 0.0
sigma: null
metric: auto
p: 2
scaling: standard
reduce:
  name: none
  dims: null
cv:
  name: kfold
  folds: 5
  repeats: 1
  test_size: 0.2
seed: 0
score: auto
select: best
cluster: null
dry_run: false
backend:
  name:
  - exact
  - annoy
  algorithm: null

# A K to defend: repeated folds, and the largest K within one standard error of the best.
data: breast_cancer
scaling: standard
cv:
  repeats: 3
select: one_se

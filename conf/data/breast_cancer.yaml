name: breast_cancer
path: null

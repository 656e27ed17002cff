# null is the default of ExactIndex.
name: exact
algorithm: null

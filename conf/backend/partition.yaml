# null is the default of PartitionIndex; random_state follows seed.
_target_: nearlab.PartitionIndex
target_recall: null
effort: null
memory_mb: null
random_state: null

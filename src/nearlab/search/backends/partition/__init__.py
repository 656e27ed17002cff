"""Our own approximate index: partitions of the rows, scanned by the exact engine's tile."""

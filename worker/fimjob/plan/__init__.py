"""Pure arithmetic: the memory model, β, shards and row ranges."""

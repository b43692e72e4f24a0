"""From C text to a callable: the CPU, the compiler, the cache, loading and calling."""

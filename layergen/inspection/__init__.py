"""Looking at a compiled program: its time step by step, the CPU's limits, its assembly, and the report."""

"""Graph to plan: where each tensor lies, which kernel computes it, and what memory that takes."""

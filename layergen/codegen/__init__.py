"""Plans to C text."""

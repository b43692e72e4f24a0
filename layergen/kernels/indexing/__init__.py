"""Finding positions, and reading at computed ones."""

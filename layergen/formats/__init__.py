"""Model files to graphs. Each format's quirks end here."""

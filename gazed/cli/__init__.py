"""The `gazed` command-line interface. A module's name is its command's name."""

"""The subcommands of `gazed-tools`. The name of each module is the name of its command."""

"""The `netlib` command: one module for each of its subcommands."""

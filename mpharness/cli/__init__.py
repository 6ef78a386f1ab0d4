"""The command line. Each subcommand is a module with `configure(parser)` and `execute(args)`."""

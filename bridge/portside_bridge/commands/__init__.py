"""One module per command. Each has `configure(parser)`, and is imported only when it is used."""

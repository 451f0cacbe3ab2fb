"""What we store on nodes, one format a file. docs/architecture.md lists them."""

"""`log_budget_mb`: keeps Ray's logs on each node within a size."""

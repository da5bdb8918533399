"""Analysis of files, on the same engine as live traffic."""

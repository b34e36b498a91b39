"""Where a file keeps its table: the header, the body, and tables that are turned."""

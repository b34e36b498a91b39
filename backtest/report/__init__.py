"""One way to render every result. A result describes itself; nothing here knows its type."""

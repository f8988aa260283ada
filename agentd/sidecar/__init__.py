"""Functions: watching their files, storing their versions, and running them in sandboxed children."""

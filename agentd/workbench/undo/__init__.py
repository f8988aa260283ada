"""Takes back what a turn did to files."""

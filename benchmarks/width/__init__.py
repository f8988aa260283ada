"""Every command, route, page and tool, on a new home and on one with ten times a heavy year of data."""

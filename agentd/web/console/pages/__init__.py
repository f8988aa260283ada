"""Each module here offers `add(site)`."""

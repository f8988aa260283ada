"""Each module here offers `add(site)`, and is listed in `console/application.py`."""

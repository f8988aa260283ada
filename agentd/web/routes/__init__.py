"""Each module here offers `routes(app)`, and is listed in `web/server.py`."""

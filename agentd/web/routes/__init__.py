"""Each module here offers `routes(app)`. They need the token, unless it sets `PUBLIC = True` and does its own check."""

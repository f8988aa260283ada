"""Signing in to accounts with OAuth. `SignIns` in `service.py` is the way in."""

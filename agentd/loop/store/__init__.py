"""The only code that touches the Redis keys and files of conversations."""

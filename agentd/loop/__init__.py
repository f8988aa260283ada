"""The think/act loop and its conversations. It is handed its tools, and knows nothing of Celery or channels."""

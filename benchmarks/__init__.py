"""Measurements that take too long for CI. Run each as `python -m benchmarks.NAME`, alone on the machine."""

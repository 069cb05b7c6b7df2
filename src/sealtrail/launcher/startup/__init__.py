"""This folder goes on PYTHONPATH. Its modules must work where sealtrail is not installed."""

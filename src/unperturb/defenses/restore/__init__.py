"""Compress, then restore (Zhang, Xu, Pei and Yang, 2021)."""

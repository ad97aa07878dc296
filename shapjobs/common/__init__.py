"""Holds small things that every layer uses. Each file stands alone, so start at the one that you need."""

"""Converts what earlier releases stored. It is called only where a file is opened."""

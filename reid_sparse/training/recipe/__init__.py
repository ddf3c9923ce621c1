"""What a run is asked to do: the settings, the named recipes, changes to them, and where each applies."""

"""Video files and folders of frames, read as a player shows them and on a repaired clock."""

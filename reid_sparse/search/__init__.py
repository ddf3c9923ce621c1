"""An index with its model: adding, searching and erasing."""

"""Where the people in a frame are: from a detector, or from a file."""

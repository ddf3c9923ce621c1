"""Motion detection: where and when the picture changes, so that no work is done elsewhere."""

"""From footage to tracks. It knows no index, and needs the extra `video`."""

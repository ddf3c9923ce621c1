"""Who is who: from boxes to tracks, by motion and by appearance."""

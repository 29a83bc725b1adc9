"""Work on a whole history at once, for the commands that end: check, replay, compare and bars."""

"""Wire formats. Each module holds one, with a ready instance for each vendor that speaks it."""

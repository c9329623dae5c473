"""`katafleet inspect`: `queries` reads positions, `describe` applies the rules, and `answers` runs net and search."""

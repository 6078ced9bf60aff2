"""The page that --out writes."""

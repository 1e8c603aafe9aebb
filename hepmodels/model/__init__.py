"""Model declarations: immutable data that both back ends read."""

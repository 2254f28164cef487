"""What the three algorithms share."""

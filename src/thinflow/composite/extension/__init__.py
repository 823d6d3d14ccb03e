"""Extension types: composite values that users declare by annotating fields."""

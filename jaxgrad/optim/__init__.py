"""The optax transformations and their state."""

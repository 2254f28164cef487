"""What training needs from an environment: sound steps, whole-game scores and its state."""

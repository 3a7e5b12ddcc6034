"""`simyard tune`: hyperparameter search for a recipe. Each batch of trials runs as a study."""

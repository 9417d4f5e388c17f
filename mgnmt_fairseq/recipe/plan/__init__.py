"""Planning a run: the stages of each system, the size of the model, and the hyperparameters."""

"""For each kind of data and model: how a sample becomes input, and which positions are real."""

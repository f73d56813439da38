"""What a person sees: messages, progress, plots and the result."""

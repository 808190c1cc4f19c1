"""Class prompts, and the losses that teach them."""

"""The providers' wire formats: prompts into request bodies, and stream frames into replies."""

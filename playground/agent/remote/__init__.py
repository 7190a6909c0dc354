"""An OpenAI-compatible endpoint as a policy: the client, its replies, and the conversation that it is shown."""

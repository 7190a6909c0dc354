"""A model's own chat format: its template, its way to spell a tool call, and the tokenizer that we train."""

from playground.agent.chat.conversation import Chat, byte_chat, plain_tokenizer, tool_call

__all__ = ["Chat", "byte_chat", "plain_tokenizer", "tool_call"]

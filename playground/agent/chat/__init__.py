"""A model's own chat format: its template, its way to spell a tool call, and the tokenizer that we train."""

from playground.agent.chat.conversation import CUT_MARK, Chat, byte_chat, tool_call
from playground.agent.chat.encoder import plain_tokenizer

__all__ = ["CUT_MARK", "Chat", "byte_chat", "plain_tokenizer", "tool_call"]

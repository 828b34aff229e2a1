"""Conversations to token ids, the same way for training and for evaluation."""

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property, lru_cache

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from outplay.errors import require
from outplay.llm.completions import REASONING_TAGS
from outplay.llm.types import Conversation, Message, Tokens

PROBE = "Outplay"
# Some templates print today's date, which would change every prompt from one day to the next.
TODAY = date(2025, 1, 1)
ASKS_THE_DATE = re.compile(r"""strftime_now\((['"])(.*?)\1\)""")


class ChatFormat:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, extra_stops: Sequence[int] = ()) -> None:
        self.tokenizer = tokenizer
        template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        self._template = ASKS_THE_DATE.sub(lambda call: repr(TODAY.strftime(call[2])), template)
        self._has_system_role = True
        try:
            # A template with no such role refuses the message, or drops it.
            asked = (Message("system", PROBE), Message("user", "?"))
            self._has_system_role = PROBE in self._render(asked, open_reply=True)
        except TemplateError:
            self._has_system_role = False
        self.stop = self._end_of_turn()
        self.stops = frozenset({self.stop, tokenizer.eos_token_id, *extra_stops})
        self.reply = lru_cache(4096)(self._reply)

    def prompts(self, conversations: Sequence[Conversation]) -> list[Tokens]:
        """Encode prompts that end where the answer begins."""
        return self._encode([self._render(each, open_reply=True) for each in conversations])

    def encode_thinking_prompts(self, conversations: Sequence[Conversation]) -> list[Tokens]:
        """Encode prompts that end inside an open reasoning block."""
        opening = self.find_opening_tag()
        texts = (self._render(each, open_reply=True, thinking=True) for each in conversations)
        return self._encode(
            [t if t.rstrip().endswith(opening) else f"{t}{opening}\n" for t in texts]
        )

    def find_opening_tag(self) -> str:
        """Return the tag that opens this model's reasoning block. Raise an error if it has none."""
        known = self._template + "".join(self.tokenizer.get_added_vocab())
        tags = [opening for opening, closing in REASONING_TAGS.items() if closing in known]
        require(
            tags,
            f"model.thinking=true needs a model with {' or '.join(REASONING_TAGS)} blocks, and the "
            f"chat template of '{self.tokenizer.name_or_path}' has none",
        )
        return tags[0]

    def encode_text(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def _encode(self, texts: list[str]) -> list[Tokens]:
        # A chat template writes its own BOS; a plain prompt gets it from the tokenizer.
        encoded = self.tokenizer(texts, add_special_tokens=not self.tokenizer.chat_template)
        return [tuple(ids) for ids in encoded["input_ids"]]

    def text(self, tokens: Tokens) -> str:
        """Decode without special tokens, except those that are reasoning tags."""
        kept = [token for token in tokens if token not in self._hidden_tokens]
        return str(self.tokenizer.decode(kept, skip_special_tokens=False))

    @cached_property
    def _hidden_tokens(self) -> frozenset[int]:
        tags, added = (
            {*REASONING_TAGS, *REASONING_TAGS.values()},
            self.tokenizer.added_tokens_decoder,
        )
        special = {*self.tokenizer.all_special_ids, *(t for t in added if added[t].special)}
        return frozenset(special - {t for t in added if added[t].content in tags})

    def _reply(self, text: str) -> Tokens:
        """The tokens of a whole reply, with the one that ends it."""
        return (*self.encode_text(text), self.stop)

    def _render(self, conversation: Conversation, open_reply: bool, thinking: bool = False) -> str:
        if not self.tokenizer.chat_template:
            return "\n\n".join(message.content for message in conversation) + "\n"
        if not self._has_system_role and conversation[0].role == "system":
            system, first, *rest = conversation
            conversation = (Message("user", f"{system.content}\n\n{first.content}"), *rest)
        messages = [message._asdict() for message in conversation]
        text = str(
            self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=open_reply,
                enable_thinking=thinking,
                chat_template=self._template,
            )
        )
        if thinking or not text.rstrip().endswith("<think>"):
            return text
        return (
            f"{text.rstrip()}\n\n</think>\n\n"  # a block that the template insists on stays empty
        )

    def _end_of_turn(self) -> int:
        """What the template closes a reply with, which is not always the tokenizer's EOS."""
        exchange = (Message("user", "?"), Message("assistant", PROBE))
        closing = self._render(exchange, open_reply=False).rpartition(PROBE)[2]
        added = self.tokenizer.added_tokens_decoder
        special = [
            t for t in self.tokenizer.encode(closing, add_special_tokens=False) if t in added
        ]
        stops = [token for token in special if added[token].special] + [self.tokenizer.eos_token_id]
        require(stops[0] is not None, "the tokenizer has no end-of-text token to end a reply with")
        return int(stops[0])

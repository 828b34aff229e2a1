import pytest
from tokenizers import processors

from outplay.llm.chat import ChatFormat
from outplay.llm.types import Message

CONVERSATION = (Message("system", "rules"), Message("user", "hello"))
BOS = 2


@pytest.mark.parametrize(
    "template", ["{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}", None]
)
def test_there_is_exactly_one_bos(make_tokenizer, template):
    tokenizer = make_tokenizer(bos_token="<|bos|>", chat_template=template)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<|bos|> $A", special_tokens=[("<|bos|>", BOS)]
    )
    assert tokenizer.encode("hello")[0] == BOS
    chat = ChatFormat(tokenizer)
    (prompt,) = chat.prompts([CONVERSATION])
    assert prompt[0] == BOS
    assert (prompt + chat.reply("<roll>")).count(BOS) == 1


def test_a_reply_ends_as_the_template_ends_it(make_tokenizer):
    tokenizer = make_tokenizer(eos_token="<|bos|>")
    chat = ChatFormat(tokenizer)
    assert chat.reply("<roll>")[-1] == tokenizer.convert_tokens_to_ids("<|end|>")
    assert tokenizer.eos_token_id in chat.stops


def test_a_template_with_no_system_role_gets_the_rules_from_the_user(make_tokenizer):
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        "{{ m.role }}:{{ m.content }}{% endfor %}"
    )
    chat = ChatFormat(make_tokenizer(chat_template=template))
    assert chat.text(chat.prompts([CONVERSATION])[0]) == "user:rules\n\nhello"

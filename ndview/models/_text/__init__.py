"""Between text and tokens: the tokenizer, and the chat template."""

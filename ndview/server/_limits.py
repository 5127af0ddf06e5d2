"""What one request may ask for. The models have their own limits on prompts, stops and schemas."""

MOST_BODY_BYTES = 8 << 20
MOST_CHOICES = 128  # `n`, times the number of prompts
MOST_INPUTS = 2048  # texts to embed, or documents to rank
MOST_MESSAGES = 16_384
MOST_TOOLS = 512
MOST_TOP_LOGPROBS = 20

#: How long a client may take to send its body, or to make room for more of its answer.
STALL_SECONDS = 60

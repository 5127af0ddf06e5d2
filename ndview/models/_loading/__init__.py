"""From a folder, a Hugging Face name or a GGUF file to a family, a tokenizer and tensors."""

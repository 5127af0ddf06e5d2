"""`Embedder` and `Reranker`: one encoder, and what sentence-transformers puts around it."""

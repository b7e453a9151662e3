"""The encoder, its adapters and heads, and the checkpoints that hold them."""

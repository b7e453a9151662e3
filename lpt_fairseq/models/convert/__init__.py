"""Models in and out: Hugging Face and fairseq models to model folders, and back."""

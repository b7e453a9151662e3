"""Models in other people's formats. `convert.py` is the way in, for import and for export.

| Format                                             | File                                       |
| A fairseq RoBERTa                                  | `fairseq.py`; the store writes that format |
| A Hugging Face folder                              | `huggingface.py`, by one of the next two   |
| Its BERT, RoBERTa or XLM-R, which our encoder runs | `bert.py`                                  |
| Any other model in it, which `transformers` runs   | `auto_model.py`                            |
| Its tokenizer and its card                         | `tokenizer.py`, `model_card.py`            |
| A `peft` adapter                                   | `peft.py`                                  |
"""

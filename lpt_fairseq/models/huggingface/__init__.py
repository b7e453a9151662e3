"""The backbone of every model that `transformers` runs. Nothing here knows any one architecture."""

"""Print documents as the symbols of a model's dict.txt, one a line: the input of fairseq-preprocess."""

import argparse
import sys
from pathlib import Path

from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.errors import LptError

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="a model folder or a stream")
parser.add_argument("files", nargs="+", help="anything that `lpt prepare` reads")
args = parser.parse_args()

try:
    tokenizer = load_tokenizer(args.model)
    for text in documents(Source(expand(args.files, Path()))):
        (ids,) = tokenizer.encode([text])
        line = " ".join(tokenizer.vocabulary.symbols[index] for index in ids)
        sys.stdout.buffer.write(f"{line}\n".encode())
except LptError as error:
    sys.exit(f"error: {error}")

"""One strict reader for each format. Each gives records, to corpora and labelled sets alike."""

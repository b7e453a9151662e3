"""From the files that people have to documents, and from documents to a stream."""

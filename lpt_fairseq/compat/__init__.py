"""Every workaround for fairseq, each with its reason. `patching.install` puts them in place."""

"""`python -m lpt_fairseq` is `lpt`."""

from lpt_fairseq.cli import main

if __name__ == "__main__":
    raise SystemExit(main())

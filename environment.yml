# Python 3.10 with upstream's own fairseq release; no compiler is needed. See docs/install.md.
name: lpt
channels: [conda-forge]
dependencies:
  - python=3.10
  - fairseq=0.12.3
  - pytorch>=2.6
  - pip

# From the repository's root: micromamba create -f environment.yml
name: composer-playground
channels: [conda-forge]
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[data,dev,notebooks]

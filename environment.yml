# conda env create -f environment.yml, from the repository's root.
name: composer-playground
channels: [conda-forge]
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[data,dev,notebooks]

site_name: hepmodels
site_description: Declare a counting model once; get its frequentist and Bayesian limits side by side.
use_directory_urls: false
theme:
  name: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            docstring_style: numpy
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Guides:
      - guides/limits.md
      - guides/bayesian.md
      - guides/diagnostics.md
      - guides/plots.md
      - guides/regions.md
      - guides/bump-hunt.md
      - guides/grids.md
      - guides/clusters.md
      - guides/coverage.md
      - guides/from-pyhf.md
      - guides/from-combine.md
  - Reference:
      - reference/models.md
      - reference/formulas.md
      - reference/likelihood.md
      - reference/methods.md
      - reference/priors.md
      - reference/rstar.md
      - reference/onebin.md
      - reference/diagnostics.md
      - reference/files.md
      - reference/command-line.md
      - reference/size-limits.md
      - reference/errors.md
      - reference/api.md
  - Measurements:
      - validation.md
      - performance.md
      - timings.md
  - Development:
      - architecture.md
      - changelog.md

site_name: anovaspline
site_description: Readable multivariate density estimation
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            filters: ["!^_", "!^of$"]
            heading_level: 3
nav:
  - index.md
  - Jobs:
      - jobs/interactions.md
      - jobs/anomalies.md
      - jobs/synthetic.md
      - jobs/predictions.md
      - jobs/quantiles.md
      - jobs/gaps.md
      - jobs/links.md
  - Using it:
      - settings.md
      - command-line.md
      - plugins.md
      - from-r.md
      - limits.md
  - Reference:
      - method.md
      - benchmarks.md
      - file-format.md
      - api.md
      - architecture.md
      - Changelog: changelog.md

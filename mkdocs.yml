site_name: torch_rgmp
theme:
  name: readthedocs
nav:
  - index.md
  - layer.md
  - data.md
  - classifiers.md
  - text.md
  - many-labels.md
  - label-graph.md
  - refine.md
  - spreadsheet.md
  - command.md
  - method.md
  - accuracy.md
  - reproductions.md
  - performance.md
  - model-file.md
  - api.md
  - architecture.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

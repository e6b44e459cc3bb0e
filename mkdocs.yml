site_name: sb3_incremental
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - steady.md
  - pixels.md
  - growing.md
  - compare.md
  - export.md
  - staging.md
  - agents.md
  - replay.md
  - exploration.md
  - strategies.md
  - metrics.md
  - envs.md
  - training.md
  - tuning.md
  - transfer.md
  - results.md
  - speed.md
  - api.md
  - architecture.md
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            docstring_options: {warn_unknown_params: false, warnings: false}
            docstring_section_style: list
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            filters: ["!^_"]

site_name: grpo_jax
site_description: GRPO in JAX, and an audit of whether training on a benchmark teaches anything that generalises

theme:
  name: mkdocs
  highlightjs: false  # It would be loaded from another host. Pygments colours the code as the site is built.
  navigation_depth: 3

# tests/study/test_manual.py runs the pages' commands in this order.
nav:
  - Home: index.md
  - Walkthroughs:
      - audit_your_benchmark.md
      - from_trl.md
      - audit_other_models.md
      - comparing.md
      - reproduce_the_paper.md
  - Training:
      - configuration.md
      - data.md
      - models.md
      - grading.md
      - training.md
      - tools.md
      - runs.md
      - hardware.md
      - jobs.md
  - Auditing:
      - statistics.md
      - stress_tests.md
      - controls_and_probes.md
      - reports.md
  - Python API: python.md
  - About:
      - results.md
      - A real study: real_study.md
      - performance.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true

site_name: shapjobs
site_description: SHAP values for every prediction in a large table, every night
use_directory_urls: false
theme:
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/fills.md
      - guides/models.md
      - guides/reasons.md
      - guides/online.md
      - guides/notebooks.md
      - guides/many.md
      - guides/monitoring.md
      - guides/scheduling.md
      - guides/retraining.md
      - guides/tables.md
      - guides/databases.md
      - guides/clusters.md
      - guides/erasure.md
      - guides/failed-night.md
      - guides/groups.md
  - Coming from:
      - coming-from/shap.md
      - coming-from/clarify.md
      - coming-from/vertex.md
  - Reference:
      - reference/job-file.md
      - reference/commands.md
      - reference/python.md
      - reference/output.md
      - reference/input.md
      - reference/models.md
      - reference/alerts.md
      - reference/limits.md
  - How it works:
      - sampling.md
      - architecture.md
      - benchmarks.md

resources:
  - widgets.yaml

generatorName: python
additionalProperties:
  packageName: farebox
  projectName: farebox

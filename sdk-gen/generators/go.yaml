generatorName: go
gitHost: farebox.invalid
gitUserId: sdk
gitRepoId: farebox
additionalProperties:
  packageName: farebox
  enumClassPrefix: true
  # A later server may add fields to an answer.
  disallowAdditionalPropertiesIfNotPresent: false

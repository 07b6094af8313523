generatorName: rust
additionalProperties:
  packageName: farebox-sdk
  useSingleRequestParameter: true

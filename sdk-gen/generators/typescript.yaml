generatorName: typescript-axios
additionalProperties:
  npmName: farebox
  useSingleRequestParameter: true
  supportsES6: true

generatorName: java
library: native
additionalProperties:
  groupId: farebox
  artifactId: farebox
  invokerPackage: farebox
  apiPackage: farebox.api
  modelPackage: farebox.model
  openApiNullable: false
  hideGenerationTimestamp: true

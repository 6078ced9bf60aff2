- id: gpu-advisor
  name: gpu-advisor validate
  description: Says whether the LLM servers that a file starts will start, and run as meant.
  language: python
  entry: gpu-advisor validate --skip-unrelated
  files: '(?i)(\.(sh|bash|service|container|ya?ml|ini)|(^|/)([^/]*\.)?Modelfile[^/]*)$'
  require_serial: true

version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, misspell, nilnesserr, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    errorlint:
      errorf: false # %v is how a cause is kept out of the chain on purpose
  exclusions:
    presets: [std-error-handling]
    rules:
      # Kubernetes still serves its deprecated fields and kinds, and clients match on its wording.
      - linters: [staticcheck]
        text: "SA1019|ST1005"
      # errcheck asks for "_ = <-errors", which this forbids.
      - linters: [staticcheck]
        text: S1005
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

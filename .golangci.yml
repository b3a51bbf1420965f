version: "2"

run:
  tests: true
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - misspell
    - nolintlint
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # A program can do nothing about a failed print.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # x/sys/unix returns bare errno values, and the fast paths compare them directly.
      - linters: [errorlint]
        source: '(unix|syscall)\.E[A-Z]+'
      # An error may open with the name of a field.
      - linters: [staticcheck]
        text: ST1005
        source: '"Config\.'

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/gogex/gogex

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

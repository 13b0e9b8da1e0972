version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # One rule for each row of the layout, top row first. A row's packages are denied to
      # every file but those of the rows above it. internal/fault lies below them all.
      rules:
        wiring:
          files: [$all, "!**/loam/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/daemon
        api:
          files: [$all, "!**/{loam,daemon}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/api
        jobs:
          files: [$all, "!**/{loam,daemon,api}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/artifact
        sandbox:
          files: [$all, "!**/{loam,daemon,api,artifact}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/sandbox
        sandbox-parts:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/connection
            - pkg: github.com/loamfs/loam/internal/volumeplugin
        volume-users:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox,connection,volumeplugin}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/fs
            - pkg: github.com/loamfs/loam/snapshot
            - pkg: github.com/loamfs/loam/internal/fill
            - pkg: github.com/loamfs/loam/internal/runner
        filesystem:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox,connection,volumeplugin,fs,snapshot,fill,runner}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/store
            - pkg: github.com/loamfs/loam/internal/mount
        structures:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox,connection,volumeplugin,fs,snapshot,fill,runner,store,mount}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/tree
            - pkg: github.com/loamfs/loam/internal/journal
        blobs:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox,connection,volumeplugin,fs,snapshot,fill,runner,store,mount,tree,journal,blobtest}/*.go", "!**/cas/*_test.go"]
          deny:
            - pkg: github.com/loamfs/loam/cas
        index:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox,connection,volumeplugin,fs,snapshot,fill,runner,store,mount,tree,journal,blobtest,cas}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/catalog
        records:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox,connection,volumeplugin,fs,snapshot,fill,runner,store,mount,tree,journal,blobtest,cas,catalog}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/records
        leaves:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox,connection,volumeplugin,fs,snapshot,fill,runner,store,mount,tree,journal,blobtest,cas,catalog,records,integration,bench}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/client
            - pkg: github.com/loamfs/loam/policy
            - pkg: github.com/loamfs/loam/internal/keys
            - pkg: github.com/loamfs/loam/internal/ref
            - pkg: github.com/loamfs/loam/internal/supervisor
        plumbing:
          files: [$all, "!**/{loam,daemon,api,artifact,sandbox,connection,volumeplugin,fs,snapshot,fill,runner,store,mount,tree,journal,blobtest,cas,catalog,records,integration,bench,client,policy,keys,ref,supervisor}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/disk
            - pkg: github.com/loamfs/loam/internal/unixsock
            - pkg: github.com/loamfs/loam/internal/wire
        test-helpers:
          files: [$all, "!$test"]
          deny:
            - pkg: github.com/loamfs/loam/internal/blobtest
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

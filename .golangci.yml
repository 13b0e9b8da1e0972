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
        daemon:
          files: [$all, "!**/{loam,crashtest,clustertest}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/daemon
            - pkg: github.com/loamfs/loam/internal/mcpserver
        api:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/api
        retention:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/retention
            - pkg: github.com/loamfs/loam/internal/erase
        artifact:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/artifact
        sandbox:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/sandbox
        connection:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/connection
            - pkg: github.com/loamfs/loam/internal/volumeplugin
            - pkg: github.com/loamfs/loam/internal/transcript
            - pkg: github.com/loamfs/loam/internal/operation
        snapshot:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,transcript,operation}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/snapshot
        merge:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,transcript,operation,snapshot}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/merge
        fs:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,merge,transcript,operation,snapshot}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/fs
            - pkg: github.com/loamfs/loam/internal/diff
            - pkg: github.com/loamfs/loam/internal/fill
            - pkg: github.com/loamfs/loam/internal/scan
            - pkg: github.com/loamfs/loam/internal/runner
            - pkg: github.com/loamfs/loam/internal/bisect
        store:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,merge,transcript,operation,fs,snapshot,diff,fill,scan,runner,bisect}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/store
            - pkg: github.com/loamfs/loam/internal/mount
            - pkg: github.com/loamfs/loam/internal/external
        tree:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,merge,transcript,operation,fs,snapshot,diff,fill,scan,runner,bisect,store,mount,external}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/tree
            - pkg: github.com/loamfs/loam/internal/journal
        cas:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,merge,transcript,operation,fs,snapshot,diff,fill,scan,runner,bisect,store,mount,external,tree,journal,blobtest}/*.go", "!**/cas/*_test.go"]
          deny:
            - pkg: github.com/loamfs/loam/cas
        catalog:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,merge,transcript,operation,fs,snapshot,diff,fill,scan,runner,bisect,store,mount,external,tree,journal,blobtest,cas}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/catalog
            - pkg: github.com/loamfs/loam/internal/audit
        records:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,merge,transcript,operation,fs,snapshot,diff,fill,scan,runner,bisect,store,mount,external,tree,journal,blobtest,cas,catalog,audit}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/records
            - pkg: github.com/loamfs/loam/internal/cluster
        client:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,merge,transcript,operation,fs,snapshot,diff,fill,scan,runner,bisect,store,mount,external,tree,journal,blobtest,cas,catalog,audit,records,cluster,integration,bench,s3test,mcpserver}/*.go", "!**/objects/*_test.go"]
          deny:
            - pkg: github.com/loamfs/loam/client
            - pkg: github.com/loamfs/loam/internal/policy
            - pkg: github.com/loamfs/loam/internal/keys
            - pkg: github.com/loamfs/loam/internal/ref
            - pkg: github.com/loamfs/loam/internal/supervisor
            - pkg: github.com/loamfs/loam/internal/objects
        disk:
          files: [$all, "!**/{loam,crashtest,clustertest,daemon,api,retention,erase,artifact,sandbox,connection,volumeplugin,merge,transcript,operation,fs,snapshot,diff,fill,scan,runner,bisect,store,mount,external,tree,journal,blobtest,cas,catalog,audit,records,cluster,integration,bench,s3test,mcpserver,client,policy,keys,ref,supervisor,objects,simdisk}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/disk
            - pkg: github.com/loamfs/loam/internal/wire
            - pkg: github.com/loamfs/loam/internal/unixsock
            - pkg: github.com/loamfs/loam/internal/keylock
            - pkg: github.com/loamfs/loam/internal/archive
            - pkg: github.com/loamfs/loam/internal/lines
            - pkg: github.com/loamfs/loam/internal/proof
        test-helpers:
          files: [$all, "!$test", "!**/{blobtest,bench}/*.go"]
          deny:
            - pkg: github.com/loamfs/loam/internal/alloctest
            - pkg: github.com/loamfs/loam/internal/blobtest
            - pkg: github.com/loamfs/loam/internal/s3test
            - pkg: github.com/loamfs/loam/internal/simdisk
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

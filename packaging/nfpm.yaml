# Paths are relative to the directory that packaging/package prepares.
name: loam
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The Loam maintainers
license: Apache-2.0
description: |
  POSIX disks with history for the sandboxes of AI agents
  Loam serves each sandbox's files over FUSE from an encrypted,
  content-addressed store, with snapshots, forks and versioned artifacts.
recommends:
  - fuse3
  - ca-certificates
suggests:
  - podman
contents:
  - {src: usr/bin/loam, dst: /usr/bin/loam}
  - {src: usr/lib/systemd/system/loam.service, dst: /lib/systemd/system/loam.service, packager: deb}
  - {src: usr/lib/systemd/system/loam.service, dst: /usr/lib/systemd/system/loam.service, packager: rpm}
  - {src: usr/share/man/man1/loam.1.gz, dst: /usr/share/man/man1/loam.1.gz}
  - {src: usr/share/bash-completion/completions/loam, dst: /usr/share/bash-completion/completions/loam}
  - {src: usr/share/zsh/site-functions/_loam, dst: /usr/share/zsh/vendor-completions/_loam, packager: deb}
  - {src: usr/share/zsh/site-functions/_loam, dst: /usr/share/zsh/site-functions/_loam, packager: rpm}
  - {src: usr/share/fish/vendor_completions.d/loam.fish, dst: /usr/share/fish/vendor_completions.d/loam.fish}
  - {src: usr/share/doc/loam, dst: /usr/share/doc/loam, type: tree}
  - {dst: /etc/loam, type: dir, file_info: {mode: 0750}}
scripts:
  postinstall: postinstall
  preremove: preremove

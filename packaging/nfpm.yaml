# "make packages" fills in the variables.
name: proa
arch: ${ARCH}
version: ${VERSION}
version_schema: none
maintainer: The Proa project
license: Apache-2.0
section: admin
description: Kubernetes in one small program
contents:
  - {src: "${PROGRAMS}/proa", dst: /usr/lib/proa/proa, expand: true}
  - {src: "${PROGRAMS}/kubectl", dst: /usr/lib/proa/kubectl, expand: true}
  - {src: /usr/lib/proa/proa, dst: /usr/bin/proa, type: symlink}
  - {src: LICENSE, dst: /usr/share/doc/proa/copyright}
scripts:
  postinstall: packaging/installed
  preremove: packaging/removing
overrides:
  deb:
    depends: ["crun | runc"]
    recommends: [ca-certificates, runc]
  rpm:
    depends: ["(crun or runc)"]
deb: {compression: zstd}
rpm: {compression: zstd}

export CGO_ENABLED := 0
export PROA_OFFLINE := 1

# Debian packages that a node, the example and the tests need.
PACKAGES := crun runc iproute2 containernetworking-plugins dbus-daemon e2fsprogs mount
LINTER := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
NFPM := github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
BUILD_FLAGS := -ldflags='-s -w'
ARCHITECTURES := amd64 arm64
VERSION := 1.37.2+proa.$(shell sed -n 's/^const Release = "\(.*\)"/\1/p' internal/cluster/cluster.go)
# Root keeps the caller's Go and its caches.
AS_ROOT := $(if $(filter 0,$(shell id -u)),env,sudo -E env -u SUDO_UID "PATH=$(PATH)" "HOME=$(HOME)")

.PHONY: build example test race lint packages prerequisites

build:
	go build $(BUILD_FLAGS) -o bin/ ./cmd/proa ./cmd/kubectl

example: prerequisites build
	$(AS_ROOT) examples/hello/run

test: prerequisites build
	go test -vet=off -ldflags='-s -w' -timeout=20m -exec='$(AS_ROOT) "PROA_BIN=$(CURDIR)/bin"' ./...
	cd examples/operator && go test -vet=off -ldflags='-s -w' ./...

# The tests again, and the proa that they run, under the race detector. It needs a C compiler.
race: prerequisites
	CGO_ENABLED=1 go build -race $(BUILD_FLAGS) -o bin/race/ ./cmd/proa
	go build $(BUILD_FLAGS) -o bin/race/ ./cmd/kubectl
	CGO_ENABLED=1 go test -race -vet=off -ldflags='-s -w' -timeout=30m -p=1 \
		-exec='$(AS_ROOT) GORACE=halt_on_error=1 "PROA_BIN=$(CURDIR)/bin/race"' ./...

lint: bin/golangci-lint
	go vet ./...
	bin/golangci-lint run ./...

packages: bin/nfpm
	rm -rf dist && mkdir dist
	set -e; for arch in $(ARCHITECTURES); do \
		export ARCH=$$arch VERSION=$(VERSION) PROGRAMS=bin/linux-$$arch; \
		GOOS=linux GOARCH=$$arch go build $(BUILD_FLAGS) -o $$PROGRAMS/ ./cmd/proa ./cmd/kubectl; \
		tar -czf dist/proa_$(VERSION)_linux_$$arch.tar.gz --owner=0 --group=0 LICENSE -C $$PROGRAMS proa kubectl; \
		for format in deb rpm; do bin/nfpm package --config packaging/nfpm.yaml --packager $$format --target dist; done; \
	done
	cd dist && sha256sum -- * >SHA256SUMS

bin/nfpm:
	GOBIN="$(CURDIR)/bin" go install -ldflags='-s -w' $(NFPM)

bin/golangci-lint:
	GOBIN="$(CURDIR)/bin" go install -ldflags='-s -w' $(LINTER)

prerequisites:
	@if [ "$$(dpkg-query -Wf '$${db:Status-Status}\n' $(PACKAGES) 2>/dev/null | grep -cx installed)" != $(words $(PACKAGES)) ]; then \
		echo "Installing $(PACKAGES)"; \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $(PACKAGES); \
	fi

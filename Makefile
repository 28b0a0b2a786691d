export CGO_ENABLED := 0
export PROA_OFFLINE := 1

# Debian packages that a node, the example and the tests need.
PACKAGES := crun runc iproute2 containernetworking-plugins dbus-daemon e2fsprogs mount
LINTER := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
# Root keeps the caller's Go and its caches.
AS_ROOT := $(if $(filter 0,$(shell id -u)),env,sudo -E env -u SUDO_UID "PATH=$(PATH)" "HOME=$(HOME)")

.PHONY: build example test lint prerequisites

build:
	go build -ldflags='-s -w' -o bin/ ./cmd/proa ./cmd/kubectl

example: prerequisites build
	$(AS_ROOT) examples/hello/run

test: prerequisites build
	go test -vet=off -ldflags='-s -w' -timeout=20m -exec='$(AS_ROOT) "PROA_BIN=$(CURDIR)/bin"' ./...
	cd examples/operator && go test -vet=off -ldflags='-s -w' ./...

lint: bin/golangci-lint
	go vet ./...
	bin/golangci-lint run ./...

bin/golangci-lint:
	GOBIN="$(CURDIR)/bin" go install -ldflags='-s -w' $(LINTER)

prerequisites:
	@if [ "$$(dpkg-query -Wf '$${db:Status-Status}\n' $(PACKAGES) 2>/dev/null | grep -cx installed)" != $(words $(PACKAGES)) ]; then \
		echo "Installing $(PACKAGES)"; \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $(PACKAGES); \
	fi

export CGO_ENABLED := 0

.PHONY: build proa
build:
	go build -ldflags='-s -w' -o bin/ ./cmd/proa ./cmd/kubectl

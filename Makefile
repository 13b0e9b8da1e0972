GO ?= go
LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM := bin/nfpm-$(NFPM_VERSION)/nfpm
SDK := sdk/typescript
SDK_MODULES := $(SDK)/node_modules/.package-lock.json

PREFIX = /usr/local
ARCHS = amd64 arm64
RELEASE_FLAGS = -trimpath -ldflags '-s -w'
# Go takes it from the commit and its tags.
VERSION = $(or $(shell bin/loam version | sed -n 's/^loam v//p'),0.0.0)

export CGO_ENABLED := 0
export RAPID_SEED ?= 1
# Where scripts/install-tools puts Node.js if this machine's is too old.
export PATH := $(CURDIR)/bin/conda/node/bin:$(PATH)

# Tests are compiled as the caller and run as root, because they mount.
GO_TEST = $(GO) test -count=1 -exec $(CURDIR)/scripts/as-root
UNIT_PACKAGES = $(shell $(GO) list ./... | grep -v -e /integration$$ -e /crashtest$$)
TIME_LIMIT = 25m

.PHONY: build manual install uninstall package demo test test-unit test-crash test-integration test-model test-sdk test-s3 acceptance lint lint-sdk soak fuzz bench tools clean
.NOTPARALLEL:

build:
	$(GO) build -o bin/loam ./cmd/loam

manual: build
	bin/loam man >bin/loam.1

# The build is the caller's, whose PATH has Go. Only the copying uses sudo, and only if it must.
AS_OWNER = $(shell dir='$(DESTDIR)$(PREFIX)'; until [ -e "$$dir" ]; do dir=$$(dirname "$$dir"); done; [ -w "$$dir" ] || echo scripts/as-root)
INSTALLED = bin/loam lib/systemd/system/loam.service share/man/man1/loam.1 share/doc/loam \
	share/bash-completion/completions/loam share/zsh/site-functions/_loam share/fish/vendor_completions.d/loam.fish

install: manual
	$(AS_OWNER) packaging/stage bin/loam bin/loam.1 '$(DESTDIR)$(PREFIX)' '$(PREFIX)'

uninstall:
	$(AS_OWNER) rm -rf $(foreach file,$(INSTALLED),'$(DESTDIR)$(PREFIX)/$(file)')

package: manual $(NFPM)
	@for arch in $(ARCHS); do \
		GOARCH=$$arch $(GO) build $(RELEASE_FLAGS) -o bin/$$arch/loam ./cmd/loam && \
		packaging/package $(NFPM) bin/$$arch/loam bin/loam.1 $$arch '$(VERSION)' || exit; \
	done

demo: build
	@scripts/install-tools demo
	@scripts/as-root scripts/demo $(CURDIR)/bin/loam "$$($(GO) env GOROOT)/src"

test: test-unit test-crash acceptance test-integration test-model test-sdk

test-unit: tools
	CGO_ENABLED=1 $(GO_TEST) -race -timeout $(TIME_LIMIT) $(UNIT_PACKAGES)

# Power cuts and failed calls on a simulated disk. The race detector would make it ten times slower.
test-crash:
	$(GO) test -count=1 -timeout $(TIME_LIMIT) ./internal/crashtest

# RUN picks tests by name: make test-integration RUN=Restore. Without it, the ten scenarios are left to their own target.
test-integration: build tools $(NFPM)
	LOAM_TEST_BINARY=$(CURDIR)/bin/loam $(GO_TEST) -v -timeout $(TIME_LIMIT) $(if $(RUN),-run '$(RUN)',-skip '^TestAcceptance') ./integration

acceptance: build tools
	@LOAM_TEST_BINARY=$(CURDIR)/bin/loam scripts/acceptance $(GO_TEST) -v -timeout $(TIME_LIMIT) -run '^TestAcceptance' ./integration

# The model test again, against a daemon built with the race detector. It gets fewer histories,
# because the detector makes each of package fs's helper processes sleep a second as it exits.
test-model: export RAPID_CHECKS ?= $(if $(filter 1,$(LOAM_SOAK)),50,5)
test-model: tools
	CGO_ENABLED=1 $(GO) build -race -o bin/loam-race ./cmd/loam
	LOAM_TEST_BINARY=$(CURDIR)/bin/loam-race $(GO_TEST) -timeout $(TIME_LIMIT) -run Model ./integration

test-sdk: build tools $(SDK_MODULES)
	cd $(SDK) && npm run --silent build && npm run --silent test

# Only the tests that start an S3 server. LOAM_S3_SERVER picks it: minio, seaweedfs or gofakes3.
S3_TESTS = $(shell grep -lE 's3test|newFleet' integration/*_test.go | xargs grep -hoP '^func \KTest\w+' | paste -sd '|')
test-s3: tools
	$(GO_TEST) -timeout $(TIME_LIMIT) ./internal/objects
	$(MAKE) test-integration RUN='$(S3_TESTS)'

lint: $(LINT) lint-sdk
	$(GO) vet ./...
	$(LINT) run

# The build is the type check.
lint-sdk: $(SDK_MODULES)
	cd $(SDK) && npm run --silent build && npm run --silent lint

soak:
	@scripts/install-tools soak
	LOAM_SOAK=1 LOAM_S3_SERVER=minio $(MAKE) test TIME_LIMIT=3h
	LOAM_S3_SERVER=seaweedfs $(MAKE) test-s3 TIME_LIMIT=1h

# Every fuzz target in turn. Left to itself, Go shrinks each find of a few KiB for a minute, and hardly fuzzes.
FUZZ_TIME = 5m
fuzz:
	@git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ target; do \
		$(GO) test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 100x "./$$(dirname "$$file")" || exit; \
	done

bench: build
	@scripts/install-tools bench
	$(GO) run -exec $(CURDIR)/scripts/as-root ./bench -loam bin/loam $(BENCH_FLAGS)

tools:
	@scripts/install-tools test

$(LINT):
	@echo "Installing golangci-lint $(LINT_VERSION) into $(@D)"
	GOBIN=$(CURDIR)/$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(NFPM):
	@echo "Installing nfpm $(NFPM_VERSION) into $(@D)"
	GOBIN=$(CURDIR)/$(@D) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

$(SDK_MODULES): $(SDK)/package-lock.json
	@scripts/install-tools sdk
	cd $(SDK) && npm ci --ignore-scripts --no-audit --no-fund

clean:
	rm -rf bin dist $(addprefix $(SDK)/,node_modules dist src/generated)

GO ?= go
LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)/golangci-lint

export CGO_ENABLED := 0
export RAPID_SEED ?= 1

# Tests are compiled as the caller and run as root, because they mount.
GO_TEST = $(GO) test -count=1 -exec $(CURDIR)/scripts/as-root
UNIT_PACKAGES = $(shell $(GO) list ./... | grep -v -e /integration$$ -e /crashtest$$)
TIME_LIMIT = 12m

.PHONY: build demo test test-unit test-crash test-integration test-model test-s3 acceptance lint soak fuzz bench tools clean
.NOTPARALLEL:

build:
	$(GO) build -o bin/loam ./cmd/loam

demo: build
	@scripts/install-tools demo
	@scripts/as-root scripts/demo $(CURDIR)/bin/loam "$$($(GO) env GOROOT)/src"

test: test-unit test-crash acceptance test-integration test-model

test-unit: tools
	CGO_ENABLED=1 $(GO_TEST) -race -timeout $(TIME_LIMIT) $(UNIT_PACKAGES)

# Power cuts and failed calls on a simulated disk. The race detector would make it ten times slower.
test-crash:
	$(GO) test -count=1 -timeout $(TIME_LIMIT) ./internal/crashtest

# RUN picks tests by name: make test-integration RUN=Restore. Without it, the ten scenarios are left to their own target.
test-integration: build tools
	LOAM_TEST_BINARY=$(CURDIR)/bin/loam $(GO_TEST) -v -timeout $(TIME_LIMIT) $(if $(RUN),-run '$(RUN)',-skip '^TestAcceptance') ./integration

acceptance: build tools
	@LOAM_TEST_BINARY=$(CURDIR)/bin/loam scripts/acceptance $(GO_TEST) -v -timeout $(TIME_LIMIT) -run '^TestAcceptance' ./integration

# The model test again, against a daemon built with the race detector. It gets fewer histories,
# because the detector makes each of package fs's helper processes sleep a second as it exits.
test-model: export RAPID_CHECKS ?= $(if $(filter 1,$(LOAM_SOAK)),50,5)
test-model: tools
	CGO_ENABLED=1 $(GO) build -race -o bin/loam-race ./cmd/loam
	LOAM_TEST_BINARY=$(CURDIR)/bin/loam-race $(GO_TEST) -timeout $(TIME_LIMIT) -run Model ./integration

# Only the tests that start an S3 server. LOAM_S3_SERVER picks it: minio, seaweedfs or gofakes3.
S3_TESTS = $(shell grep -lE 's3test|newFleet' integration/*_test.go | xargs grep -hoP '^func \KTest\w+' | paste -sd '|')
test-s3: tools
	$(GO_TEST) -timeout $(TIME_LIMIT) ./internal/objects
	$(MAKE) test-integration RUN='$(S3_TESTS)'

lint: $(LINT)
	$(GO) vet ./...
	$(LINT) run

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

clean:
	rm -rf bin

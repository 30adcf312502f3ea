# Each target finds or installs what it needs. Rust must be there; `lint`, `bench` and the tests also need Python 3.11, Node.js 20.19 and Go 1.25.
WITH_POSTGRES := scripts/with-postgres
# These are ignored like the long tests, but are no tests.
NO_TOOLS := --skip harness::mock_cluster::serve --skip upgrades::record

# Most tests wait for a server much of the time, so three run for each core.
export RUST_TEST_THREADS ?= $(shell echo $$((3 * $$(getconf _NPROCESSORS_ONLN))))

.PHONY: c-libraries demo dist test-install test test-long test-tools test-programs long-test-programs test-versions plugins demo-plugin fuzz torture lint bench

# What building librdkafka and linking OpenSSL take.
c-libraries:
	@scripts/need "build-essential pkg-config libssl-dev" "command -v c++ && pkg-config --exists openssl"

# The whole job on a throwaway Postgres. It writes JSON files, so it builds without Kafka, S3, HDFS and Parquet.
demo: c-libraries
	$(WITH_POSTGRES) cargo run --profile demo --no-default-features --locked -- demo

# An archive of the binary, the manual and deploy/, in target/dist. `PROFILE=dev` packs a debug build.
PROFILE := release
dist: c-libraries
	scripts/dist $(PROFILE)

# Installs the last commit in both ways and runs each outside the checkout, then verifies the crates' packages.
test-install: dist
	$(WITH_POSTGRES) scripts/test-install $(PROFILE)

# Every test but the long ones, against real servers. `make test ARGS=recovery` runs those with that in
# their name, long ones too.
# Without ARGS, those that depend most on Postgres's version then run on the oldest and the newest.
test: test-tools
	PYTHONPATH=plugins/python python3 -m unittest discover --quiet plugins/python/tests
	node --test --test-reporter=dot plugins/js/tests/*.js
	go -C plugins/go test
	$(if $(ARGS),$(MAKE) long-test-programs)
	$(WITH_POSTGRES) cargo test --workspace --locked --no-fail-fast -- $(if $(ARGS),--include-ignored $(NO_TOOLS) $(ARGS))
	$(if $(ARGS),,scripts/test-versions --quick 14 18)

# The tests that take much time or memory, and the lint of `make demo`'s build, which shares few crates with the others.
test-long: test-tools long-test-programs
	cargo clippy --locked --no-default-features -- -D warnings
	$(WITH_POSTGRES) cargo test --workspace --locked --test suite -- --ignored $(NO_TOOLS)

# The suite on each supported Postgres. `make test-versions VERSIONS=16 ARGS=standbys` runs a part.
VERSIONS := 14 15 16 17 18
test-versions: test-tools long-test-programs
	scripts/test-versions $(VERSIONS) -- --include-ignored --skip postgis --skip mariadb $(NO_TOOLS) $(ARGS)

test-tools: test-programs
	scripts/build-plugins walmask-std pseudonym faulty unsound national-id scrubber

# The servers and other programs that tests run.
test-programs: c-libraries
	$(WITH_POSTGRES) true
	$(WITH_POSTGRES) --version 17.4 true
	scripts/test-kafka
	scripts/test-confluent
	scripts/need "chromium git patch" "command -v chromium && command -v git && command -v patch"
	scripts/test-venv
	scripts/test-prometheus
	scripts/test-s3
	scripts/need-node-and-go
	scripts/need bsdutils "script --version"

long-test-programs:
	scripts/test-wagtail
	$(WITH_POSTGRES) scripts/test-postgis
	$(WITH_POSTGRES) scripts/test-mariadb
	scripts/test-hdfs

# The standard masks as a component: target/plugins/walmask_std.wasm.
plugins:
	scripts/build-plugins walmask-std

# Refreshes the component that `walmask demo` embeds.
demo-plugin:
	scripts/build-plugins pseudonym
	cp target/plugins/pseudonym.wasm src/demo/pseudonym.wasm

# Every sink under random faults and under random DDL, exactly-once under kills, then more tables than a default
# server can lock at once, then the long tests. See docs/guarantees.md.
FAULTS := 1000
DDL := 1000
KILLS := 200
SEED := 1
TABLES := 5000
torture: c-libraries
	WALMASK_TORTURE_FAULTS=$(FAULTS) WALMASK_TORTURE_SEED=$(SEED) $(WITH_POSTGRES) \
		cargo test --workspace --locked --test suite -- --nocapture no_fault_loses
	$(if $(filter 0,$(DDL)),,WALMASK_TORTURE_DDL=$(DDL) WALMASK_TORTURE_SEED=$(SEED) $(WITH_POSTGRES) \
		cargo test --workspace --locked --test suite -- --nocapture no_random_ddl)
	$(if $(filter 0,$(KILLS)),,$(MAKE) test-programs && WALMASK_TORTURE_KILLS=$(KILLS) WALMASK_TORTURE_SEED=$(SEED) $(WITH_POSTGRES) \
		cargo test --workspace --locked --test suite -- --nocapture --ignored the_broker_is_killed_too)
	$(if $(filter 0,$(TABLES)),,WALMASK_TORTURE_TABLES=$(TABLES) $(WITH_POSTGRES) \
		cargo test --workspace --locked --test suite -- backfills::many_tables && $(MAKE) test-long)

# Each parser for ten minutes, or `make fuzz FUZZ_SECONDS=60 ARGS=config`.
FUZZ_SECONDS := 600
fuzz: c-libraries
	scripts/fuzz $(FUZZ_SECONDS) $(ARGS)

lint: c-libraries
	scripts/lint

# See docs/performance.md. `make bench ARGS="--rows 100000 --runs 3"` is quicker, and so is `BENCHES=replica`.
BENCHES := stream kafka exactly_once replica peers snapshot backfill extracts subsets latency idle many_tables shapes schemas store plugins memory
bench: c-libraries plugins
	scripts/need "kcat iproute2 openssl util-linux" "command -v kcat && command -v ip && command -v openssl && command -v setpriv"
	scripts/test-venv
	$(if $(filter stream,$(BENCHES)),scripts/need default-jdk-headless "javac -version")
	$(if $(filter backfill exactly_once,$(BENCHES)),scripts/test-kafka)
	cargo build --release --locked
	rm -rf target/bench-results
	for name in $(BENCHES); do $(WITH_POSTGRES) python3 benches/$$name.py $(ARGS) || exit; done
	python3 benches/summary.py

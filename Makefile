# make                   builds ./run and ./serve
# make core              builds a ./run that only continues a prompt; it needs neither chat/ nor apps/
# make serve             builds the server alone
# make web               writes the browser's version into build/web; it needs clang and wasi-libc
# make demo              writes some Shakespeare with the three small models in models/
# make models/NAME.gguf  downloads a model that models.txt lists
# make test              runs the tests
# make test-published    checks the downloaded models against known answers
# make test-cross        builds for other CPUs and systems, and runs them under emulators
# make fuzz              runs libFuzzer on the parsers, for FUZZ_SECONDS each; it needs clang
# make bench             measures speed on random weights, in turn with PEER=path/to/llama-bench
# make bench-depth       measures speed against depth, up to 32k tokens, in half an hour or more
# make bench-arm         counts ARM's instructions and cache misses; it needs qemu-user and valgrind
# make library           builds the static and the shared library
# make install           puts the programs, the library and the demo models under PREFIX
# make uninstall         removes them
# make dist              writes a source archive
# make clean             removes what was built
# make help              prints this list
#
# This file needs GNU make, which the BSDs call gmake.

CFLAGS ?= -O3
BUILD ?= build
RUN ?= ./run$(EXE)
SERVE ?= $(dir $(RUN))serve$(EXE)
PREFIX ?= /usr/local
MODELS ?= models.txt
CASES ?= bitnet-2b bonsai-1.7b
# `make demo` and `make test` use up to four cores by themselves, unless make was given -j.
JOBS ?= $(firstword $(filter 1 2 3,$(shell getconf _NPROCESSORS_ONLN 2>/dev/null || echo 1)) 4)
IN_PARALLEL = --no-print-directory $(if $(filter -j% --jobserver%,$(MAKEFLAGS)),,-j$(JOBS))

# These stay when CFLAGS is replaced.
REQUIRED = -std=c11 -I. -pthread
WARNINGS = -Wall -Wextra
# These follow the user's flags, and so win. Fast math and fused multiply-adds would change the
# bits. The last two change no result, but let loops with a comparison or a square root be vectorized.
ARITHMETIC_OF_ALL = -fno-fast-math -ffp-contract=off -fno-trapping-math -fno-math-errno
ARITHMETIC = $(ARITHMETIC_OF_ALL)
# Some flags are taken out, because overriding them draws a warning, or still links start-up code
# that flushes subnormal numbers to zero.
UNSAFE = -ffast-math -funsafe-math-optimizations -ffp-contract=% -ffp-model=% -mdaz-ftz
safe = $(filter-out $(UNSAFE),$(patsubst -Ofast,-O3,$(1)))
COMPILER = $(call safe,$(CC) $(REQUIRED) $(WARNINGS) $(CPPFLAGS) $(CFLAGS))
COMPILE = $(COMPILER) $(ARITHMETIC)
LINK = $(COMPILER) $(call safe,$(LDFLAGS)) $(ARITHMETIC) -o $@ $(filter-out %.h %/shared_flags,$^) -lm $(SYSTEM_LIBS) $(LDLIBS)

# The target is whatever the compiler builds for: a Pi can run 32-bit programs on a 64-bit kernel.
MACROS := $(shell $(CC) $(CFLAGS) -dM -E -include stdint.h -x c /dev/null)
target_is = $(filter $(1),$(MACROS))
CLANG_VERSION = $(patsubst clang-%,%,$(filter clang-%,$(subst __clang_major__ ,clang-,$(MACROS))))
GCC_LTO = $(if $(CLANG_VERSION),,$(filter -flto%,$(CC) $(CPPFLAGS) $(CFLAGS)))
# Gives back the flags if the compiler takes them. The object goes to a file because an assembler
# may need to seek in it.
if_known = $(shell mkdir -p $(BUILD) && $(CC) $(CFLAGS) -Werror $(1) -c -x c bitrun.h \
	-o $(BUILD)/probe$$$$.o >/dev/null 2>&1 && echo $(1); rm -f $(BUILD)/probe$$$$.o)

ifneq ($(call target_is,__i386__),)
ARITHMETIC += -msse2 -mfpmath=sse # the x87 rounds differently
endif
# Each kernel set enables its instructions with the pragmas of kernels/simd/target.h. On ARM, clang
# may need flags instead. If it does not know them either, the file holds an empty set.
ifneq ($(and $(call target_is,__aarch64__),$(filter 7 8 9 10 11 12 13 14 15,$(CLANG_VERSION))),)
FLAGS_dotprod = $(call if_known,-march=armv8.2-a+dotprod)
FLAGS_i8mm = $(call if_known,-march=armv8.2-a+dotprod+i8mm)
endif
ifneq ($(call target_is,__arm__),)
# With an ARMv6 baseline gcc has the pragma, but would order the instructions for ARMv6.
FLAGS_neon = $(if $(call target_is,__clang__ __ARM_ARCH_6%),$(call if_known,-march=armv7-a -mfpu=neon))
# NEON flushes subnormal floats to zero. gcc knows not to use it for them; clang must be told.
ARITHMETIC += $(if $(CLANG_VERSION),-fno-slp-vectorize -DNO_SLP_VECTORIZE)
endif
ifneq ($(call target_is,_WIN32),)
EXE = .exe
SYSTEM_LIBS = -static -lshell32
SOCKET_LIBS = -lws2_32
ifneq ($(GCC_LTO),)
REQUIRED += -Wa,-muse-unaligned-vector-move # target.h's assembler macros would miss some code
endif
endif
ifndef EXE
REQUIRED += -fPIC -fvisibility=hidden # the objects serve the shared library too
endif

GLIBC = $(call target_is,__GLIBC__)
APPLE = $(call target_is,__APPLE__)
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
ifdef EXE
SHARED = bitrun.dll
else ifneq ($(APPLE),)
SHARED = libbitrun.0.dylib
SHARED_LINK = libbitrun.dylib
SHARED_FLAGS = -install_name "$(PREFIX)/lib/$(SHARED)"
else
SHARED = libbitrun.so.0
SHARED_LINK = libbitrun.so
SHARED_FLAGS = -Wl,-soname,$(SHARED)
endif

VERSION := $(shell sed -n 's/^.define BITRUN_VERSION "\(.*\)"/\1/p' bitrun.h)
objects_in = $(patsubst %.c,$(BUILD)/%.o,$(wildcard $(addsuffix /*.c,$(1)) $(addsuffix /*/*.c,$(1))))
CORE = $(BUILD)/gguf.o $(BUILD)/tokenizer.o $(call objects_in,base text kernels engine)
LIBRARY = $(CORE) $(call objects_in,chat)
COMMON = $(call objects_in,apps/common)
CLI = $(call objects_in,apps/cli)
SERVER = $(call objects_in,apps/server) $(BUILD)/chat_page.o
TESTS = $(patsubst %.c,$(BUILD)/%$(EXE),$(wildcard tests/*/test_*.c))
CORE_RUN = $(BUILD)/core_run$(EXE)
REFERENCE = $(BUILD)/reference$(EXE)
RANDOM_MODEL = $(BUILD)/tools/random_model$(EXE)
SIMULATOR = $(BUILD)/tools/simulate_threads$(EXE)
DRAFT_BENCH = $(BUILD)/tools/bench_draft
KNOWN_ANSWERS = $(patsubst %.c,$(BUILD)/%$(EXE),$(wildcard tests/published/known_answers.c))
HELPERS = $(CORE_RUN) $(RANDOM_MODEL) $(SIMULATOR) $(KNOWN_ANSWERS) $(if $(EXE),,$(BUILD)/tests/helpers/http_server) $(if $(GLIBC),$(BUILD)/tests/helpers/faulty_run $(DRAFT_BENCH))
FUZZERS = $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
OBJECTS = $(BUILD)/run.o $(CLI) $(COMMON) $(LIBRARY)

all: $(RUN) $(if $(wildcard apps/server/main.c),$(SERVE))

$(RUN): $(OBJECTS)
	$(LINK)

$(CORE_RUN): $(BUILD)/run.o $(CORE)
	$(LINK)

# The copy is dated before its objects, so that a later `make` links the full program again.
core: $(CORE_RUN)
	rm -f $(RUN) && cp $< $(RUN) && touch -r run.c $(RUN)

$(SERVE): $(SERVER) $(COMMON) $(LIBRARY)
	$(LINK) $(SOCKET_LIBS)

ifdef EXE
run: $(RUN)
endif
ifneq ($(filter-out serve ./serve,$(SERVE)),)
serve: $(SERVE)
.PHONY: serve
endif

$(BUILD)/%.o: %.c $(BUILD)/command
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS_$(*F)) -MMD -MP -c -o $@ $<

# The chat page is one file: what the server and the browser share, and then a script of their own.
PAGE = $(addprefix apps/common/page/,page.html page.css) $(sort $(wildcard apps/common/page/*.js))
JOIN_PAGE = { cat $<; echo '<style>'; cat $(filter %.css,$^); echo '</style><script type="module">'; \
	cat $(filter %.js,$^); echo '</script></html>'; } >$@

$(BUILD)/chat_page.html: $(PAGE) apps/server/page.js
	@mkdir -p $(@D)
	$(JOIN_PAGE)

$(BUILD)/chat_page.c: $(BUILD)/chat_page.html
	{ echo '#include <stddef.h>'; echo 'const unsigned char chat_page[] = {'; \
		od -A n -v -t u1 $< | sed 's/[0-9][0-9]*/&,/g'; \
		echo '0};'; echo 'const size_t chat_page_size = sizeof chat_page - 1;'; } >$@

$(BUILD)/chat_page.o: $(BUILD)/chat_page.c $(BUILD)/command
	$(COMPILE) -c -o $@ $<

# Each line of models.txt as a C string.
$(BUILD)/models_txt.h: models.txt
	@mkdir -p $(@D)
	tr -d '\r' <$< | sed -e 's/["?\\]/\\&/g' -e 's/.*/"&",/' >$@

$(BUILD)/apps/common/models/catalog.o: $(BUILD)/models_txt.h
FLAGS_catalog = -I$(BUILD)

# Writes a text to the target unless it is there, so that the target is as old as that text.
record = @mkdir -p $(@D) && { echo '$(1)' | cmp -s - $@ || echo '$(1)' >$@; }

# Changes when the compiler or its flags do, so that objects of two builds are never mixed.
$(BUILD)/command: FORCE
	$(call record,$(COMPILE) $(LDFLAGS))

# On macOS these hold PREFIX.
$(BUILD)/shared_flags: FORCE
	$(call record,$(SHARED_FLAGS))

$(TESTS) $(KNOWN_ANSWERS): %$(EXE): %.o $(LIBRARY)
	$(LINK) $(SOCKET_LIBS)

$(filter $(BUILD)/tests/cli/% $(BUILD)/tests/published/%,$(TESTS) $(KNOWN_ANSWERS)): $(CLI) $(COMMON)
$(filter $(BUILD)/tests/server/%,$(TESTS)): $(filter-out %/main.o,$(SERVER)) $(COMMON)
$(BUILD)/tests/fuzz/fuzz_http: $(call objects_in,apps/server/http)
$(BUILD)/tests/fuzz/fuzz_request: $(filter-out %/main.o,$(SERVER))

$(BUILD)/tests/helpers/http_server$(EXE) $(RANDOM_MODEL) $(REFERENCE): %$(EXE): %.o
	$(LINK)

$(SIMULATOR): %$(EXE): %.o $(filter-out %/pool.o,$(LIBRARY))
	$(LINK)

$(DRAFT_BENCH): %: %.o $(LIBRARY)
	$(LINK) -Wl,--wrap=sampler_guess

# One object in which all but the bitrun_* symbols are local. Apple's linker does that by itself.
# Under -flto, gcc must be told to write machine code, whose symbols objcopy can see.
$(BUILD)/libbitrun.o: $(LIBRARY)
	$(call safe,$(CC) $(CFLAGS)) $(ARITHMETIC) $(if $(GCC_LTO),-flinker-output=nolto-rel) -r -nostdlib -o $@ $^
	$(if $(APPLE),,$(OBJCOPY) --wildcard --keep-global-symbol='bitrun_*' $@)

$(BUILD)/libbitrun.a: $(BUILD)/libbitrun.o
	rm -f $@ && $(AR) rcs $@ $^

# Windows has no hidden visibility: without this list, a DLL exports every global symbol.
$(BUILD)/bitrun.def: bitrun.h $(BUILD)/command
	{ echo EXPORTS; sed -n '/^typedef/!s/^[a-z].*[ *]\(bitrun_[a-z0-9_]*\)(.*/\1/p' bitrun.h; } >$@

$(BUILD)/$(SHARED): $(LIBRARY) $(BUILD)/shared_flags $(if $(EXE),$(BUILD)/bitrun.def)
	$(LINK) -shared $(SHARED_FLAGS)

library: $(BUILD)/libbitrun.a $(BUILD)/$(SHARED)

TO = $(DESTDIR)$(PREFIX)
DEMOS = demo-bitnet.gguf demo-bonsai.gguf demo-bonsai2.gguf

install: $(RUN) $(SERVE) library
	mkdir -p "$(TO)/bin" "$(TO)/include" "$(TO)/lib/pkgconfig" "$(TO)/share/man/man1" "$(TO)/share/bitrun"
	install -m 755 $(RUN) "$(TO)/bin/bitrun$(EXE)"
	install -m 755 $(SERVE) "$(TO)/bin/bitrun-server$(EXE)"
	install -m 644 bitrun.h "$(TO)/include"
	install -m 644 $(BUILD)/libbitrun.a "$(TO)/lib"
	install -m 755 $(BUILD)/$(SHARED) "$(TO)/lib"
	$(if $(SHARED_LINK),ln -sf $(SHARED) "$(TO)/lib/$(SHARED_LINK)")
	install -m 644 docs/bitrun.1 docs/bitrun-server.1 "$(TO)/share/man/man1"
	install -m 644 $(addprefix models/,$(DEMOS)) models.txt "$(TO)/share/bitrun"
	printf '%s\n' 'prefix=$(PREFIX)' 'Name: bitrun' 'Version: $(VERSION)' \
		'Description: 1-bit and ternary language models on a CPU' \
		'Cflags: -I$${prefix}/include' 'Libs: -L$${prefix}/lib -lbitrun' \
		'Libs.private: -lm -pthread' >"$(TO)/lib/pkgconfig/bitrun.pc"

# Models that a user has put beside the demos stay.
uninstall:
	for file in bin/bitrun$(EXE) bin/bitrun-server$(EXE) include/bitrun.h \
		$(addprefix share/man/man1/,bitrun.1 bitrun-server.1) \
		$(addprefix lib/,libbitrun.a $(SHARED) $(SHARED_LINK) pkgconfig/bitrun.pc) \
		$(addprefix share/bitrun/,$(DEMOS) models.txt); do rm -f "$(TO)/$$file"; done
	rmdir "$(TO)/share/bitrun" 2>/dev/null || true

dist:
	rm -rf $(BUILD)/bitrun-$(VERSION) && mkdir -p $(BUILD)/bitrun-$(VERSION)/models
	cp -R *.c *.h Makefile LICENSE README.md $(wildcard CHANGELOG.md) models.txt pyproject.toml .clang-format \
		apps base chat docs engine examples kernels tests text tools $(BUILD)/bitrun-$(VERSION)
	cp $(addprefix models/,$(DEMOS) README.md) $(BUILD)/bitrun-$(VERSION)/models
	tar -czf bitrun-$(VERSION).tar.gz --exclude __pycache__ -C $(BUILD) bitrun-$(VERSION)

-include apps/web/web.mk

demo:
	@$(MAKE) $(IN_PARALLEL) program
	@$(RUN) models/demo-bitnet.gguf -p "ROMEO:" -n 160 --seed 1
	@echo
	@$(RUN) models/demo-bonsai.gguf -p "JULIET:" -n 160 --seed 1
	@echo
	@$(RUN) models/demo-bonsai2.gguf -p "MERCUTIO:" -n 160 --seed 1

program: $(RUN)
	@:

# For tests/ci/cross.sh, which cannot link or run all that it compiles.
objects: $(OBJECTS) $(SERVER)
programs: all $(REFERENCE) $(TESTS) $(HELPERS)

# The scripts take longest, so they go first.
test:
	@$(MAKE) $(IN_PARALLEL) programs
	@BUILD=$(BUILD) RUN=$(RUN) SERVE=$(SERVE) JOBS=$(JOBS) sh tests/run.sh \
	    $(filter-out $(LEAVE_OUT),$(wildcard tests/*/test_*.sh) $(TESTS))

test-published: $(RUN) $(KNOWN_ANSWERS)
	@BUILD=$(BUILD) RUN=$(RUN) REPORT=$(BUILD)/published.txt sh tests/run.sh tests/published/published.sh; \
		status=$$?; printf '\nA report to paste:\n\n'; cat $(BUILD)/published.txt; exit $$status

WRAPPED = malloc calloc realloc free mmap64 munmap pthread_create pthread_join
$(BUILD)/tests/helpers/faulty_run: $(BUILD)/tests/helpers/faults.o $(OBJECTS)
	$(LINK) $(WRAPPED:%=-Wl,--wrap=%)

$(FUZZERS): %: %.o $(CLI) $(COMMON) $(LIBRARY)
	$(LINK) -fsanitize=fuzzer

fuzz:
	@MAKE="$(MAKE)" BUILD=$(BUILD)/fuzz sh tests/fuzz/fuzz.sh

test-cross:
	@BUILD=$(BUILD) MAKE="$(MAKE)" sh tests/run.sh tests/ci/cross.sh

DEPTHS ?= 0,2048,4096,8192,16384,32768
bench-depth: CASES = bonsai-1.7b:64:32:$(DEPTHS) bonsai-1.7b:64:32:$(DEPTHS)::q8_0
bench-depth: export ROUNDS ?= 1
bench bench-depth: $(RUN) $(RANDOM_MODEL)
	@BUILD=$(BUILD) RUN=$(RUN) sh tools/bench.sh $(CASES)

bench-arm: CASES += bonsai2-2b
bench-arm: $(RUN) $(RANDOM_MODEL)
	@BUILD=$(BUILD) RUN=$(RUN) MAKE="$(MAKE)" sh tools/bench_arm.sh $(CASES)

models/%.gguf: | $(RUN)
	@BITRUN_MODELS=models BITRUN_MODEL_LIST="$(MODELS)" $(RUN) pull $*

clean:
	rm -rf $(BUILD) $(RUN) $(SERVE)

help:
	@sed -n 's/^# make /make /p' Makefile

.DELETE_ON_ERROR:
.PHONY: all core help objects program programs fuzz library install uninstall dist demo test test-published test-cross bench bench-depth bench-arm clean FORCE
-include $(wildcard $(BUILD)/*.d $(BUILD)/*/*.d $(BUILD)/*/*/*.d $(BUILD)/*/*/*/*.d $(BUILD)/wasm/*/*/*/*.d)

# make          builds ./run
# make demo     writes some Shakespeare with the two small models in models/
# make test     runs the tests
# make test-cross  runs them for other CPUs and systems, under emulators
# make bench    measures speed on random weights; PEER=path/to/llama-bench runs in turn with it
# make models/NAME.gguf   downloads a model that models.txt lists

CFLAGS ?= -O3
BUILD ?= build
RUN ?= ./run$(EXE)
MODELS ?= models.txt
CASES ?= bitnet-2b bonsai-1.7b

# These stay when CFLAGS is replaced. Fused multiply-adds would change the bits; the other two
# -f flags change no result, but let loops with a comparison or a square root be vectorized.
REQUIRED = -std=c11 -I. -pthread -ffp-contract=off -fno-trapping-math -fno-math-errno
WARNINGS = -Wall -Wextra
COMPILE = $(CC) $(REQUIRED) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(AFTER_CFLAGS)
LINK = $(COMPILE) $(LDFLAGS) -o $@ $(filter-out %.h,$^) -lm $(SYSTEM_LIBS) $(LDLIBS)

# The target is whatever the compiler builds for: a Pi can run 32-bit programs on a 64-bit kernel.
MACROS := $(shell $(CC) $(CFLAGS) -dM -E -x c /dev/null)
target_is = $(filter $(1),$(MACROS))
# Gives back the flags if the compiler takes them. The object goes to a file because an assembler
# may need to seek in it.
if_known = $(shell mkdir -p $(BUILD) && $(CC) $(CFLAGS) -Werror $(1) -c -x c common.h \
	-o $(BUILD)/probe$$$$.o >/dev/null 2>&1 && echo $(1); rm -f $(BUILD)/probe$$$$.o)

# Only a kernel set's own file may use its instructions. If the compiler does not know the flags,
# the file is built without them and holds an empty set.
ifneq ($(call target_is,__x86_64__ __i386__),)
AVX2 = -mavx2 -mfma -mf16c
FLAGS_ssse3 = -mssse3
FLAGS_avx2 = $(call if_known,$(AVX2))
FLAGS_avxvnni = $(call if_known,$(AVX2) -mavxvnni)
FLAGS_avx512 = $(call if_known,$(AVX2) -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
endif
ifneq ($(call target_is,__i386__),)
REQUIRED += -msse2 -mfpmath=sse # the x87 rounds differently
endif
ifneq ($(call target_is,__aarch64__),)
FLAGS_dotprod = $(call if_known,-march=armv8.2-a+dotprod)
FLAGS_i8mm = $(call if_known,-march=armv8.2-a+dotprod+i8mm)
endif
ifneq ($(call target_is,__arm__),)
FLAGS_neon = $(call if_known,-march=armv7-a -mfpu=neon)
# NEON flushes subnormal floats to zero. gcc knows not to use it for them; clang must be told.
AFTER_CFLAGS = $(if $(call target_is,__clang__),-fno-slp-vectorize)
endif
ifneq ($(call target_is,_WIN32),)
EXE = .exe
SYSTEM_LIBS = -static -lshell32
# MinGW's gcc spills wide registers with aligned moves, to a stack that is not aligned for them.
ifeq ($(call target_is,__clang__),)
AVX2 += -Wa,-muse-unaligned-vector-move -fno-asynchronous-unwind-tables
endif
endif

ENGINE = $(patsubst %.c,$(BUILD)/%.o,$(filter-out run.c,$(wildcard *.c kernels/*.c)))
CLI = $(patsubst %.c,$(BUILD)/%.o,$(wildcard cli/*.c))
TESTS = $(patsubst %.c,$(BUILD)/%$(EXE),$(wildcard tests/test_*.c))
RANDOM_MODEL = $(BUILD)/tools/random_model$(EXE)

$(RUN): $(BUILD)/run.o $(CLI) $(ENGINE)
	$(LINK)

ifdef EXE
run: $(RUN)
endif

$(BUILD)/%.o: %.c $(BUILD)/command
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS_$(*F)) -MMD -MP -c -o $@ $<

# Changes when the compiler or its flags do, so that objects of two builds are never mixed.
$(BUILD)/command: FORCE
	@mkdir -p $(@D)
	@echo '$(COMPILE) $(LDFLAGS)' | cmp -s - $@ || echo '$(COMPILE) $(LDFLAGS)' >$@

$(TESTS): %$(EXE): %.o $(CLI) $(ENGINE)
	$(LINK)

$(BUILD)/tests/http_server$(EXE) $(RANDOM_MODEL): %$(EXE): %.o
	$(LINK)

demo: $(RUN)
	@$(RUN) models/demo-bitnet.gguf -p "ROMEO:" -n 160 --seed 1
	@echo
	@$(RUN) models/demo-bonsai.gguf -p "JULIET:" -n 160 --seed 1

test: $(RUN) $(TESTS) $(if $(EXE),,$(BUILD)/tests/http_server) $(RANDOM_MODEL)
	@BUILD=$(BUILD) RUN=$(RUN) sh tests/run.sh $(TESTS) $(wildcard tests/test_*.sh)

test-cross:
	@BUILD=$(BUILD) MAKE="$(MAKE)" sh tests/run.sh tests/cross.sh

bench: $(RUN) $(RANDOM_MODEL)
	@BUILD=$(BUILD) RUN=$(RUN) sh tools/bench.sh $(CASES)

models/%.gguf:
	@sh tools/download.sh $(MODELS) $@

clean:
	rm -rf $(BUILD) $(RUN)

.PHONY: demo test test-cross bench clean FORCE
-include $(wildcard $(BUILD)/*.d $(BUILD)/*/*.d)

// --selftest: a report on this machine, to paste into a bug report.
#ifndef HEALTH_H
#define HEALTH_H

#include "base/common.h"

// Fails if any kernel set differs from scalar.
bool report_selftest(int threads, Error *error);

#endif

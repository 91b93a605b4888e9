// The modes that measure or describe instead of writing text.
#ifndef REPORTS_H
#define REPORTS_H

#include "cli/session.h"

bool report(Session *s, Error *error);

#endif

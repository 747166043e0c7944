/* The C API of ropekit. docs/api.md is its manual. */
#ifndef ROPEKIT_ROPEKIT_H
#define ROPEKIT_ROPEKIT_H

#include "ropekit/c/attention.h"
#include "ropekit/c/backward.h"
#include "ropekit/c/cache.h"
#include "ropekit/c/config.h"
#include "ropekit/c/decay.h"
#include "ropekit/c/mrope.h"
#include "ropekit/c/pages.h"
#include "ropekit/c/rope.h"
#include "ropekit/c/rotate.h"
#include "ropekit/c/scaling.h"
#include "ropekit/c/types.h"

#endif
